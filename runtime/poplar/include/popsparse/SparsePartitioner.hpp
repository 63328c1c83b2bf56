// Turns a matrix on the host into the contents of a sparse tensor. The op itself divides those among the tiles.
#pragma once

#include "MatMulParams.hpp"

namespace popsparse {
namespace static_ {

template <typename T> struct SparsityDataImpl {
  std::vector<T> nzValues;
};

template <typename T> struct Partitioner {
  Partitioner(const MatMulParams &, const poplar::Type &, const poplar::Target &, const poplar::OptionFlags & = {},
              PlanningCache * = nullptr, const std::string & = "") {}

  template <typename Matrix> SparsityDataImpl<T> createSparsityDataImpl(const Matrix &matrix) const {
    return {tilerun::Blocks<T>(matrix).values};
  }
};

} // namespace static_

namespace dynamic {

template <typename T> struct SparsityDataImpl {
  // The row and the column of each block, counted in blocks. Spare room has 65,535.
  std::vector<std::size_t> metaInfo;
  std::vector<T> nzValues;
};

template <typename T> class Partitioner {
  MatMulParams params;

public:
  Partitioner(const MatMulParams &sizes, const poplar::Type &, const poplar::Target &, const poplar::OptionFlags & = {},
              PlanningCache * = nullptr, const std::string & = "")
      : params(sizes) {}

  template <typename Matrix> SparsityDataImpl<T> createSparsityDataImpl(const Matrix &matrix) const {
    tilerun::Blocks<T> blocks(matrix);
    tilerun::require(blocks.side == params.getSparsityParams().blockDimensions[0],
                     "a sparse matrix has other blocks than its product");
    tilerun::require(blocks.positions.size() <= params.getNumBlocks(),
                     "a sparse matrix has more values than its product has room for");
    SparsityDataImpl<T> data{{}, std::move(blocks.values)};
    for (const auto &position : blocks.positions) {
      data.metaInfo.insert(data.metaInfo.end(), {position.first, position.second});
    }
    data.metaInfo.resize(2 * params.getNumBlocks(), UINT16_MAX);
    data.nzValues.resize(params.getNumNonZeroValues());
    return data;
  }
};

} // namespace dynamic
} // namespace popsparse
