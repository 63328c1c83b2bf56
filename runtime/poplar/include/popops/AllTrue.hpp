#pragma once

#include "Reduce.hpp"

namespace popops {

inline poplar::Tensor allTrue(poplar::Graph &graph, const poplar::Tensor &flags, TILERUN_TAIL) {
  return reduce(graph, flags.flatten(), poplar::BOOL, {0}, Operation::LOGICAL_AND, sequence, context);
}

} // namespace popops
