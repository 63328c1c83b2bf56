// Element-wise functions, with NumPy's broadcasting.
#pragma once

#include "Expr.hpp"

// What each function ends with.
#define TILERUN_TAIL                                                                                                   \
  poplar::program::Sequence &sequence, const poplar::DebugContext &context = {}, const poplar::OptionFlags & = {}

namespace popops {

inline poplar::Tensor map(poplar::Graph &graph, const expr::Expr &formula, const std::vector<poplar::Tensor> &tensors,
                          TILERUN_TAIL) {
  tilerun::Ops ops(graph, sequence, context);
  const poplar::Tensor result = formula.alone(ops, tensors);
  // A bare placeholder gives a new tensor too.
  const auto isResult = [&](const poplar::Tensor &tensor) { return tensor.get() == result.get(); };
  return std::any_of(tensors.begin(), tensors.end(), isResult) ? ops.cast(result, result.elementType()) : result;
}

inline void mapWithOutput(poplar::Graph &graph, const expr::Expr &formula, const std::vector<poplar::Tensor> &tensors,
                          const poplar::Tensor &out, TILERUN_TAIL) {
  const poplar::Tensor result = map(graph, formula, tensors, sequence, context);
  tilerun::Ops(graph, sequence, context).deliver(result.broadcastTo(out.shape()), out);
}

inline void mapInPlace(poplar::Graph &graph, const expr::Expr &formula, const std::vector<poplar::Tensor> &tensors,
                       TILERUN_TAIL) {
  tilerun::require(!tensors.empty(), "a formula that works in place needs a tensor");
  mapWithOutput(graph, formula, tensors, tensors[0], sequence, context);
}

#define TILERUN_UNARY(function, Node, ...)                                                                             \
  inline poplar::Tensor function(poplar::Graph &graph, const poplar::Tensor &a, TILERUN_TAIL) {                        \
    return map(graph, expr::Node(expr::PlaceHolder(1)), {a}, sequence, context);                                       \
  }                                                                                                                    \
  inline void function##WithOutput(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &out,           \
                                   TILERUN_TAIL) {                                                                     \
    mapWithOutput(graph, expr::Node(expr::PlaceHolder(1)), {a}, out, sequence, context);                               \
  }                                                                                                                    \
  inline void function##InPlace(poplar::Graph &graph, const poplar::Tensor &a, TILERUN_TAIL) {                         \
    function##WithOutput(graph, a, a, sequence, context);                                                              \
  }

// Either operand may be a number.
#define TILERUN_BINARY(function, Node, ...)                                                                            \
  template <typename A, typename B>                                                                                    \
  poplar::Tensor function(poplar::Graph &graph, const A &a, const B &b, TILERUN_TAIL) {                                \
    std::vector<poplar::Tensor> tensors;                                                                               \
    const expr::Node formula{operand(a, tensors), operand(b, tensors)};                                                \
    return map(graph, formula, tensors, sequence, context);                                                            \
  }                                                                                                                    \
  template <typename A, typename B>                                                                                    \
  void function##WithOutput(poplar::Graph &graph, const A &a, const B &b, const poplar::Tensor &out, TILERUN_TAIL) {   \
    tilerun::Ops(graph, sequence, context).deliver(function(graph, a, b, sequence, context), out);                     \
  }                                                                                                                    \
  template <typename B>                                                                                                \
  void function##InPlace(poplar::Graph &graph, const poplar::Tensor &a, const B &b, TILERUN_TAIL) {                    \
    function##WithOutput(graph, a, b, a, sequence, context);                                                           \
  }

inline expr::Expr operand(const poplar::Tensor &tensor, std::vector<poplar::Tensor> &tensors) {
  tensors.push_back(tensor);
  return expr::PlaceHolder(tensors.size());
}

template <typename Number, typename = tilerun::IfNumber<Number>>
expr::Expr operand(Number number, std::vector<poplar::Tensor> &) {
  return number;
}

TILERUN_UNARY_OPS(TILERUN_UNARY)
TILERUN_UNARY(isNaN, IsNaN, )
TILERUN_UNARY(rsqrt, Rsqrt, )
TILERUN_UNARY(square, Square, )
TILERUN_BINARY_OPS(TILERUN_BINARY)
TILERUN_COMPARISONS(TILERUN_BINARY)
TILERUN_BINARY(neq, NotEqual, )

#define TILERUN_TERNARY(function, Node)                                                                                \
  inline poplar::Tensor function(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,               \
                                 const poplar::Tensor &c, TILERUN_TAIL) {                                              \
    const expr::Node formula{expr::PlaceHolder(1), expr::PlaceHolder(2), expr::PlaceHolder(3)};                        \
    return map(graph, formula, {a, b, c}, sequence, context);                                                          \
  }                                                                                                                    \
  inline void function##InPlace(poplar::Graph &graph, const poplar::Tensor &a, const poplar::Tensor &b,                \
                                const poplar::Tensor &c, TILERUN_TAIL) {                                               \
    tilerun::Ops(graph, sequence, context).deliver(function(graph, a, b, c, sequence, context), a);                    \
  }

TILERUN_TERNARY(select, Select)
TILERUN_TERNARY(clamp, Clamp)

#undef TILERUN_TERNARY
#undef TILERUN_BINARY
#undef TILERUN_UNARY

} // namespace popops
