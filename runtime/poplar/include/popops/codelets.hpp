#pragma once

#include "../poplar/Graph.hpp"

namespace popops {

// Every graph has tilerun's plugins from the start.
inline void addCodelets(poplar::Graph &) {}

} // namespace popops
