// a += scale * b, and its like. A scale is a number or a tensor.
#pragma once

#include "ElementWise.hpp"

namespace popops {

inline void scaledAddTo(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                        const poplar::Tensor &scale, TILERUN_TAIL) {
  tilerun::Ops ops(graph, sequence, context);
  addInPlace(graph, a, mul(graph, ops.as(b, a.elementType()), ops.as(scale, a.elementType()), sequence, context),
             sequence, context);
}

inline void scaledAddTo(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b, float scale,
                        TILERUN_TAIL) {
  tilerun::Ops ops(graph, sequence, context);
  const poplar::Type type = a.elementType();
  if (!type.isFloatingPoint()) {
    return scaledAddTo(graph, a, b, ops.constant(type, scale), sequence, context);
  }
  ops.deliver(ops.apply("popops.scaled_add", {a, ops.as(b, type)}, R"("scale":)" + tilerun::json_number(scale)), a);
}

inline void scaledSubtractFrom(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b, float scale,
                               TILERUN_TAIL) {
  scaledAddTo(graph, a, b, -scale, sequence, context);
}

inline void scaledSubtractFrom(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                               const poplar::Tensor &scale, TILERUN_TAIL) {
  scaledAddTo(graph, a, b, neg(graph, scale, sequence, context), sequence, context);
}

// a = scaleOfA * a + scaleOfB * b
template <typename Scale>
void scaledAddTo(poplar::Graph &graph, const poplar::Tensor &a, const Scale &scaleOfA, const poplar::Tensor &b,
                 const Scale &scaleOfB, TILERUN_TAIL) {
  // `b` may be `a` itself.
  const poplar::Tensor sum = mul(graph, a, scaleOfA, sequence, context);
  scaledAddTo(graph, sum, b, scaleOfB, sequence, context);
  tilerun::Ops(graph, sequence, context).deliver(sum, a);
}

} // namespace popops
