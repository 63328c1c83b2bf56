#pragma once

#include "ElementWise.hpp"

namespace popops {

template <typename Number> void iota(poplar::Graph &graph, const poplar::Tensor &tensor, Number first, TILERUN_TAIL) {
  tilerun::Ops ops(graph, sequence, context);
  ops.assign(ops.counting(tensor.elementType(), tensor.numElements(), first), tensor);
}

// `encoded` has a row for each index.
inline void encodeOneHot(poplar::Graph &graph, const poplar::Tensor &indices, const poplar::Tensor &encoded,
                         TILERUN_TAIL) {
  const poplar::Tensor columns = tilerun::Ops(graph, sequence, context).counting(indices.elementType(), encoded.dim(1));
  eqWithOutput(graph, indices.reshape({encoded.dim(0), 1}), columns, encoded, sequence, context);
}

} // namespace popops
