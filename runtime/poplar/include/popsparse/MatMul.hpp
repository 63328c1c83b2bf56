// Products of a sparse matrix and a dense one.
#pragma once

#include "SparseTensor.hpp"
#include <random>

#define TILERUN_SPARSE_TAIL                                                                                            \
  const poplar::DebugContext &context = {}, const poplar::OptionFlags & = {}, PlanningCache * = nullptr

namespace popsparse {
namespace static_ {

template <typename T>
SparseTensor createSparseDenseMatMulLHS(poplar::Graph &graph, const poplar::Type &type, const MatMulParams &params,
                                        const CSRMatrix<T> &matrix, TILERUN_SPARSE_TAIL) {
  const tilerun::Blocks<T> blocks(matrix);
  return {graph.addUnplaced(type, {blocks.values.size()}, context), {}, params, blocks.side, blocks.positions};
}

template <typename T>
poplar::Tensor createSparseDenseMatMulRHS(poplar::Graph &graph, const poplar::Type &type, const MatMulParams &params,
                                          const CSRMatrix<T> &, TILERUN_SPARSE_TAIL) {
  return graph.addUnplaced(type, {1, params.getK(), params.getN()}, context);
}

// As in PopLibs, the partial sums have the type of the operands unless the options say otherwise.
inline poplar::Tensor sparseDenseMatMul(poplar::Graph &graph, const SparseTensor &left, const poplar::Tensor &right,
                                        poplar::program::Sequence &sequence, bool transposeLHS = false,
                                        bool transposeRHS = false, const poplar::DebugContext &context = {},
                                        const poplar::OptionFlags &options = {}, PlanningCache * = nullptr) {
  const std::string own = tilerun::product_options(right.elementType(), options, "half") + R"(,"transpose_sparse":)" +
                          (transposeLHS ? "true" : "false");
  return left.multiply({graph, sequence, context}, "popsparse.static_matmul", right, transposeRHS, own);
}

} // namespace static_

namespace dynamic {

// Its product is planned for blocks that fall at random.
inline SparseTensor createSparseDenseMatMulLHS(poplar::Graph &graph, const poplar::Type &type,
                                               const MatMulParams &params, TILERUN_SPARSE_TAIL) {
  const std::size_t side = params.getSparsityParams().blockDimensions[0];
  const std::size_t across = params.getK() / side;
  const std::size_t places = params.getM() / side * across;
  tilerun::require(std::max(params.getM() / side, across) <= UINT16_MAX,
                   "a dynamic matrix has at most 65,535 blocks on a side");
  std::mt19937_64 random; // NOLINT(cert-msc32-c,cert-msc51-cpp): every run should get the same plan.
  std::vector<std::pair<std::size_t, std::size_t>> blocks;
  for (std::size_t place = 0; place < places; ++place) {
    if (random() % (places - place) < params.getNumBlocks() - blocks.size()) {
      blocks.emplace_back(place / across, place % across);
    }
  }
  return {graph.addUnplaced(type, {params.getNumNonZeroValues()}, context),
          graph.addUnplaced(poplar::UNSIGNED_SHORT, {2 * blocks.size()}, {context, "positions"}), params, side, blocks};
}

inline poplar::Tensor createSparseDenseMatMulRHS(poplar::Graph &graph, const poplar::Type &type,
                                                 const MatMulParams &params, TILERUN_SPARSE_TAIL) {
  return graph.addUnplaced(type, {1, params.getK(), params.getN()}, context);
}

inline poplar::Tensor sparseDenseMatMul(poplar::Graph &graph, const SparseTensor &left, const poplar::Tensor &right,
                                        poplar::program::Sequence &sequence, bool transposeLHS = false,
                                        bool transposeRHS = false, const poplar::DebugContext &context = {},
                                        const poplar::OptionFlags &options = {}, PlanningCache * = nullptr) {
  if (transposeLHS) {
    tilerun::unsupported("transposing a dynamic sparse matrix");
  }
  return left.multiply({graph, sequence, context}, "popsparse.dynamic_matmul", right, transposeRHS,
                       tilerun::product_options(right.elementType(), options, "float"));
}

} // namespace dynamic
} // namespace popsparse

#undef TILERUN_SPARSE_TAIL
