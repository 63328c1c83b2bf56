// Activations and their gradients.
#pragma once

#include "../popops/ElementWise.hpp"

namespace popnn {

enum class NonLinearityType { SIGMOID, HARD_SIGMOID, RELU, TANH, GELU, GELU_ERF, SWISH, SOFTMAX, SOFTMAX_STABLE };

inline poplar::Tensor nonLinearity(poplar::Graph &graph, NonLinearityType type, const poplar::Tensor &x, TILERUN_TAIL) {
  static const char *const OPS[] = {"popops.sigmoid", "popops.hard_sigmoid", "popops.relu",
                                    "popops.tanh",    "popops.gelu_tanh",    "popops.gelu",
                                    "popops.silu",    "popnn.softmax",       "popnn.softmax"};
  return tilerun::Ops(graph, sequence, context).apply(OPS[static_cast<std::size_t>(type)], {x});
}

inline void nonLinearityInPlace(poplar::Graph &graph, NonLinearityType type, const poplar::Tensor &x, TILERUN_TAIL) {
  tilerun::Ops(graph, sequence, context).deliver(nonLinearity(graph, type, x, sequence, context), x);
}

#define TILERUN_ACTIVATION(function, type)                                                                             \
  inline poplar::Tensor function(poplar::Graph &graph, const poplar::Tensor &x, TILERUN_TAIL) {                        \
    return nonLinearity(graph, NonLinearityType::type, x, sequence, context);                                          \
  }                                                                                                                    \
  inline void function##InPlace(poplar::Graph &graph, const poplar::Tensor &x, TILERUN_TAIL) {                         \
    nonLinearityInPlace(graph, NonLinearityType::type, x, sequence, context);                                          \
  }
TILERUN_ACTIVATION(sigmoid, SIGMOID)
TILERUN_ACTIVATION(relu, RELU)
TILERUN_ACTIVATION(tanh, TANH)
TILERUN_ACTIVATION(gelu, GELU)
TILERUN_ACTIVATION(swish, SWISH)
TILERUN_ACTIVATION(softmax, SOFTMAX)
TILERUN_ACTIVATION(softmaxStable, SOFTMAX_STABLE)
#undef TILERUN_ACTIVATION

// From the activation's result `y`, and the gradient of that.
inline poplar::Tensor nonLinearityInputGradient(poplar::Graph &graph, NonLinearityType type, const poplar::Tensor &y,
                                                const poplar::Tensor &gradient, TILERUN_TAIL) {
  namespace expr = popops::expr;
  const expr::PlaceHolder result(1);
  const expr::PlaceHolder outer(2);
  switch (type) {
  case NonLinearityType::SIGMOID:
    return popops::map(graph, outer * result * (1 - result), {y, gradient}, sequence, context);
  case NonLinearityType::RELU:
    return popops::map(graph, expr::Select(outer, 0, result > 0), {y, gradient}, sequence, context);
  case NonLinearityType::TANH:
    return popops::map(graph, outer * (1 - expr::Square(result)), {y, gradient}, sequence, context);
  default:
    tilerun::unsupported("the gradient of an activation other than SIGMOID, RELU and TANH");
  }
}

} // namespace popnn
