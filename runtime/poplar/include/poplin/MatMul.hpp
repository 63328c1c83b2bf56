// Dense matrix products.
#pragma once

#include "../popops/ScaledAdd.hpp"
#include "../tilerun/products.hpp"

#define TILERUN_PLANNED const poplar::OptionFlags &options = {}, tilerun::PlanningCache * = nullptr

namespace poplin {

using tilerun::PlanningCache;
namespace matmul {
using tilerun::PlanningCache;
}

// The product of each two matrices of a group.
inline poplar::Tensor matMulGrouped(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                                    poplar::program::Sequence &sequence, const poplar::Type &type,
                                    const poplar::DebugContext &context = {}, TILERUN_PLANNED) {
  tilerun::Ops ops(graph, sequence, context);
  // A float result must not be rounded to half on its way.
  const poplar::Type factors = type == poplar::FLOAT ? type : a.elementType();
  return ops.apply("poplin.matmul", {ops.as(a, factors), ops.as(b, factors)},
                   tilerun::product_options(factors, options, "float"), type);
}

inline poplar::Tensor matMul(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                             poplar::program::Sequence &sequence, const poplar::Type &type,
                             const poplar::DebugContext &context = {}, TILERUN_PLANNED) {
  tilerun::require(a.rank() == 2 && b.rank() == 2, "matMul takes two matrices");
  return matMulGrouped(graph, a, b, sequence, type, context, options);
}

inline poplar::Tensor matMul(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                             poplar::program::Sequence &sequence, const poplar::DebugContext &context = {},
                             TILERUN_PLANNED) {
  return matMul(graph, a, b, sequence, a.elementType(), context, options);
}

inline void matMulWithOutput(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                             poplar::Tensor &out, poplar::program::Sequence &sequence,
                             const poplar::DebugContext &context = {}, TILERUN_PLANNED) {
  const poplar::Tensor product = matMul(graph, a, b, sequence, out.elementType(), context, options);
  sequence.add(poplar::program::Copy(product, out));
}

// sum += scale * a * b
template <typename Scale>
void matMulAcc(poplar::Graph &graph, const poplar::Tensor &sum, const Scale &scale, const poplar::Tensor &a,
               const poplar::Tensor &b, poplar::program::Sequence &sequence, const poplar::DebugContext &context = {},
               TILERUN_PLANNED) {
  popops::scaledAddTo(graph, sum, matMul(graph, a, b, sequence, sum.elementType(), context, options), scale, sequence,
                      context);
}

// These leave their tensor for the product to place.
#define TILERUN_CREATE(function, shape)                                                                                \
  inline poplar::Tensor function(poplar::Graph &graph, const poplar::Type &type, const tilerun::Shape &left,           \
                                 const tilerun::Shape &right, const poplar::DebugContext &context,                     \
                                 const poplar::OptionFlags & = {}, PlanningCache * = nullptr) {                        \
    tilerun::require(left.size() == right.size(), "the two factors must have the same rank");                          \
    return graph.addUnplaced(type, shape, context);                                                                    \
  }                                                                                                                    \
  inline poplar::Tensor function(poplar::Graph &graph, const poplar::Type &type, const poplar::Type &,                 \
                                 const tilerun::Shape &left, const tilerun::Shape &right,                              \
                                 const poplar::DebugContext &context, const poplar::OptionFlags & = {},                \
                                 PlanningCache * = nullptr) {                                                          \
    return function(graph, type, left, right, context);                                                                \
  }
TILERUN_CREATE(createMatMulInputLHS, left)
TILERUN_CREATE(createMatMulInputRHS, right)
TILERUN_CREATE(createMatMulGroupedInputLHS, left)
TILERUN_CREATE(createMatMulGroupedInputRHS, right)
#undef TILERUN_CREATE

} // namespace poplin
