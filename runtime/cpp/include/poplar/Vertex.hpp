// The classes that a vertex derives from.
#pragma once

#include "HalfFloat.hpp"
#include "QuarterFloat.hpp"
#include "StackSizeDefs.hpp"
#include "TileConstants.hpp"
#include "VectorTypes.hpp"

namespace poplar {

// Runs on one worker.
class Vertex {};

// Runs on every worker of a tile. Its `compute` takes the worker's number.
class MultiVertex {
public:
  static constexpr unsigned numWorkers() { return CTXT_WORKERS; }
};

// Has the tile to itself.
class SupervisorVertex {};

template <bool is_supervisor> using SupervisorVertexIf = std::conditional_t<is_supervisor, SupervisorVertex, Vertex>;
template <bool is_multi> using MultiVertexIf = std::conditional_t<is_multi, MultiVertex, Vertex>;

} // namespace poplar

// These align a vertex's class for the chip's short pointers, which are not used here.
#define WORKER_ALIGN
#define SUPERVISOR_ALIGN
