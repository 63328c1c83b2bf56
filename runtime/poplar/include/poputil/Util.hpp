#pragma once

#include "../poplar/Graph.hpp"
#include "exceptions.hpp"

namespace poputil {

inline poplar::Tensor duplicate(poplar::Graph &graph, const poplar::Tensor &tensor, poplar::program::Sequence &sequence,
                                const poplar::DebugContext &context = {}) {
  poplar::Tensor copy = graph.clone(tensor, context);
  sequence.add(poplar::program::Copy(tensor, copy));
  return copy;
}

} // namespace poputil
