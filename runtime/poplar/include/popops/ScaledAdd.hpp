// a += scale * b, and its like. A scale is a number or a tensor.
#pragma once

#include "ElementWise.hpp"

namespace popops {

// A sum of halves is worked out in float if one of its other operands is a float.
inline poplar::Type workingType(const poplar::Tensor &a, const poplar::Tensor &other) {
  return a.elementType() == poplar::HALF && other.elementType() == poplar::FLOAT ? poplar::FLOAT : a.elementType();
}

inline void scaledAddTo(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                        const poplar::Tensor &scale, TILERUN_TAIL) {
  tilerun::Ops ops(graph, sequence, context);
  const poplar::Type type = workingType(a, b.elementType() == poplar::FLOAT ? b : scale);
  const poplar::Tensor term = mul(graph, ops.as(b, type), ops.as(scale, type), sequence, context);
  addWithOutput(graph, ops.as(a, type), term, a, sequence, context);
}

inline void scaledAddTo(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b, float scale,
                        TILERUN_TAIL) {
  tilerun::Ops ops(graph, sequence, context);
  const poplar::Type type = workingType(a, b);
  if (!type.isFloatingPoint()) {
    return scaledAddTo(graph, a, b, ops.constant(type, scale), sequence, context);
  }
  const std::string options = R"("scale":)" + tilerun::json_number(scale);
  ops.deliver(ops.apply("popops.scaled_add", {ops.as(a, type), ops.as(b, type)}, options), a);
}

inline void scaledSubtractFrom(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b, float scale,
                               TILERUN_TAIL) {
  scaledAddTo(graph, a, b, -scale, sequence, context);
}

inline void scaledSubtractFrom(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,
                               const poplar::Tensor &scale, TILERUN_TAIL) {
  scaledAddTo(graph, a, b, neg(graph, scale, sequence, context), sequence, context);
}

inline poplar::Tensor widenedFor(tilerun::Ops &ops, const poplar::Tensor &a, const poplar::Tensor &scale) {
  return ops.as(a, workingType(a, scale));
}

inline poplar::Tensor widenedFor(tilerun::Ops &ops, const poplar::Tensor &a, float) {
  return ops.as(a, a.elementType().isFloatingPoint() ? poplar::FLOAT : a.elementType());
}

// a = scaleOfA * a + scaleOfB * b
template <typename Scale>
void scaledAddTo(poplar::Graph &graph, const poplar::Tensor &a, const Scale &scaleOfA, const poplar::Tensor &b,
                 const Scale &scaleOfB, TILERUN_TAIL) {
  // `b` may be `a` itself.
  tilerun::Ops ops(graph, sequence, context);
  const poplar::Tensor sum = mul(graph, widenedFor(ops, a, scaleOfA), scaleOfA, sequence, context);
  scaledAddTo(graph, sum, b, scaleOfB, sequence, context);
  ops.deliver(sum, a);
}

} // namespace popops
