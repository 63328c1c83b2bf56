#pragma once

#include "Fill.hpp"

namespace popops {

inline void zero(poplar::Graph &graph, const poplar::Tensor &tensor, poplar::program::Sequence &sequence,
                 const poplar::DebugContext &context = {}) {
  fill(graph, tensor, sequence, 0, context);
}

} // namespace popops
