// The sizes of a product of a sparse m×k matrix and a dense k×n one.
#pragma once

#include "SparseStorageFormats.hpp"
#include <cmath>

namespace tilerun {

class ProductSizes {
  std::size_t m = 0;
  std::size_t k = 0;
  std::size_t n = 0;

public:
  ProductSizes() = default;
  ProductSizes(std::size_t groups, std::size_t rows, std::size_t depth, std::size_t columns)
      : m(rows), k(depth), n(columns) {
    if (groups != 1) {
      unsupported("a sparse product of several groups");
    }
  }

  std::size_t getNumGroups() const { return 1; }
  std::size_t getM() const { return m; }
  std::size_t getK() const { return k; }
  std::size_t getN() const { return n; }
};

} // namespace tilerun

namespace popsparse {
namespace static_ {

using tilerun::PlanningCache;

struct MatMulParams : tilerun::ProductSizes {
  using ProductSizes::ProductSizes;

  static MatMulParams createForSparseDense(std::size_t groups, std::size_t m, std::size_t k, std::size_t n) {
    return {groups, m, k, n};
  }
};

} // namespace static_

namespace dynamic {

using tilerun::PlanningCache;

enum class SparsityType { Element, Block };
enum class SparsityStructure { Unstructured };

struct SparsityParams {
  SparsityType type;
  SparsityStructure structure;
  BlockDimensions blockDimensions;

  SparsityParams(SparsityType kind = SparsityType::Element, SparsityStructure order = SparsityStructure::Unstructured,
                 BlockDimensions block = {{1, 1}})
      : type(kind), structure(order), blockDimensions(block) {}
};

class MatMulParams : public tilerun::ProductSizes {
  SparsityParams sparsity;
  std::size_t values = 0;

public:
  using ProductSizes::ProductSizes;

  static MatMulParams createWithNumNonZeroValues(const SparsityParams &sparsity, std::size_t values, std::size_t groups,
                                                 std::size_t m, std::size_t k, std::size_t n) {
    const std::size_t side = sparsity.blockDimensions[0];
    tilerun::require(side > 0 && side == sparsity.blockDimensions[1] && m % side == 0 && k % side == 0,
                     "a sparse matrix's blocks must be square, and divide it");
    tilerun::require(values <= m * k, "a sparse matrix cannot have more values than elements");
    MatMulParams params(groups, m, k, n);
    params.sparsity = sparsity;
    params.values = (values + side * side - 1) / (side * side) * (side * side);
    return params;
  }

  static MatMulParams createWithNzRatio(const SparsityParams &sparsity, double ratio, std::size_t groups, std::size_t m,
                                        std::size_t k, std::size_t n) {
    return createWithNumNonZeroValues(sparsity, static_cast<std::size_t>(std::ceil(ratio * static_cast<double>(m * k))),
                                      groups, m, k, n);
  }

  const SparsityParams &getSparsityParams() const { return sparsity; }
  std::size_t getNumNonZeroValues() const { return values; }
  double getNzRatio() const { return static_cast<double>(values) / static_cast<double>(getM() * getK()); }
  std::size_t getNumBlocks() const { return values / sparsity.blockDimensions[0] / sparsity.blockDimensions[1]; }
};

} // namespace dynamic
} // namespace popsparse
