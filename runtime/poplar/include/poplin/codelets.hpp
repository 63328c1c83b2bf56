#pragma once

#include "../poplar/Graph.hpp"

namespace poplin {

// Every graph has tilerun's plugins from the start.
inline void addCodelets(poplar::Graph &) {}

} // namespace poplin
