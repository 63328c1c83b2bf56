#pragma once

#include "../poplar/Graph.hpp"

namespace popops {

inline poplar::Tensor createOutputForElementWiseOp(poplar::Graph &graph, const std::vector<poplar::Tensor> &inputs,
                                                   const poplar::Type &type, const poplar::DebugContext &context = {}) {
  tilerun::require(!inputs.empty(), "an element-wise function needs an input");
  return graph.clone(type, inputs[0], context);
}

} // namespace popops
