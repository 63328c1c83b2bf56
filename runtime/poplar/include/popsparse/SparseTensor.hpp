// A sparse matrix in a graph.
#pragma once

#include "MatMulParams.hpp"

namespace tilerun {

class SparseTensor {
  poplar::Tensor values;
  // Only a dynamic matrix has them.
  poplar::Tensor positions;
  ProductSizes product;
  std::size_t side = 1;
  // The pattern that its product is planned for, in block CSR.
  Shape offsets;
  Shape columns;

public:
  SparseTensor() = default;

  // `blocks` are in order.
  SparseTensor(poplar::Tensor nzValues, poplar::Tensor metaInfo, const ProductSizes &sizes, std::size_t block,
               const std::vector<std::pair<std::size_t, std::size_t>> &blocks)
      : values(std::move(nzValues)), positions(std::move(metaInfo)), product(sizes), side(block),
        offsets(sizes.getM() / block + 1) {
    for (const auto &position : blocks) {
      require(position.first + 1 < offsets.size(), "a sparse matrix has a block below its last row");
      ++offsets[position.first + 1];
      columns.push_back(position.second);
    }
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  }

  const poplar::Tensor &getNzValuesTensor() const { return values; }
  const poplar::Tensor &getMetaInfoTensor() const { return positions; }

  // `right` is 1×k×n, or 1×n×k if it is transposed. The result is 1×m×n.
  poplar::Tensor multiply(Ops ops, const std::string &op, const poplar::Tensor &right, bool isRightTransposed,
                          const std::string &options) const {
    require(right.rank() == 3 && right.dim(0) == 1, "the dense factor of a sparse product must have one group");
    const poplar::Tensor matrix = isRightTransposed ? right[0].transpose() : right[0];
    const TrArgument left{values.get(),   positions.valid() ? positions.get() : nullptr,
                          product.getM(), product.getK(),
                          side,           sizes(offsets),
                          sizes(columns)};
    return ops.call(op, {left, dense(matrix)}, options, values.elementType()).expand({0});
  }
};

} // namespace tilerun

namespace popsparse {
namespace static_ {
struct SparseTensor : tilerun::SparseTensor {
  using tilerun::SparseTensor::SparseTensor;
};
} // namespace static_

namespace dynamic {
struct SparseTensor : tilerun::SparseTensor {
  using tilerun::SparseTensor::SparseTensor;
};
} // namespace dynamic
} // namespace popsparse
