#pragma once

#include "../tilerun/ops.hpp"

namespace popops {

inline poplar::Tensor cast(poplar::Graph &graph, const poplar::Tensor &from, const poplar::Type &type,
                           poplar::program::Sequence &sequence, const poplar::DebugContext &context = {}) {
  return tilerun::Ops(graph, sequence, context).cast(from, type);
}

inline void castWithOutput(poplar::Graph &graph, const poplar::Tensor &from, const poplar::Tensor &to,
                           poplar::program::Sequence &sequence, const poplar::DebugContext &context = {}) {
  tilerun::Ops(graph, sequence, context).assign(from, to);
}

inline poplar::program::Program cast(poplar::Graph &graph, const poplar::Tensor &from, const poplar::Tensor &to,
                                     const poplar::DebugContext &context = {}) {
  poplar::program::Sequence sequence;
  castWithOutput(graph, from, to, sequence, context);
  return std::move(sequence);
}

} // namespace popops
