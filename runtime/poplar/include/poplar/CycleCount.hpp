// Reads the counted cycles into two unsigned ints, the low one first. Every tile has the same clock.
#pragma once

#include "Graph.hpp"

namespace tilerun {

inline poplar::Tensor add_count(poplar::Graph &graph, unsigned tile, const poplar::DebugContext &context) {
  poplar::Tensor count = graph.addVariable(poplar::UNSIGNED_INT, {2}, {context, "cycles"});
  graph.setTileMapping(count, tile);
  return count;
}

} // namespace tilerun

namespace poplar {

// Times all that `sequence` has so far.
inline Tensor cycleCount(Graph &graph, program::Sequence &sequence, unsigned tile, SyncType,
                         const DebugContext &context = {}) {
  Tensor count = tilerun::add_count(graph, tile, context);
  sequence = program::Sequence{program::Program(tr_time(sequence.joined().get(), count.get()), {sequence})};
  return count;
}

inline Tensor cycleCount(Graph &graph, program::Sequence &sequence, unsigned tile, const DebugContext &context = {}) {
  return cycleCount(graph, sequence, tile, SyncType::INTERNAL, context);
}

inline Tensor cycleStamp(Graph &graph, program::Sequence &sequence, unsigned tile, SyncType,
                         const DebugContext &context = {}) {
  Tensor count = tilerun::add_count(graph, tile, context);
  sequence.add(program::Program(tr_time(nullptr, count.get())));
  return count;
}

} // namespace poplar
