#pragma once

#include "../poplar/Graph.hpp"

namespace popnn {

// Every graph has tilerun's plugins from the start.
inline void addCodelets(poplar::Graph &) {}

} // namespace popnn
