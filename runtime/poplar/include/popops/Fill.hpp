#pragma once

#include "../tilerun/ops.hpp"

namespace popops {

template <typename Number>
void fill(poplar::Graph &graph, const poplar::Tensor &tensor, poplar::program::Sequence &sequence, Number number,
          const poplar::DebugContext &context = {}) {
  tilerun::Ops ops(graph, sequence, context);
  ops.assign(ops.constant(tensor.elementType(), number).broadcastTo(tensor.shape()), tensor);
}

} // namespace popops
