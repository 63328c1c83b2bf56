// Spreads tensors evenly over a graph's tiles.
#pragma once

#include "../poplar/Graph.hpp"
#include "exceptions.hpp"

namespace poputil {

inline void mapTensorLinearly(poplar::Graph &graph, const poplar::Tensor &tensor, unsigned minElementsPerTile,
                              unsigned grainSize) {
  const poplar::Interval tiles = graph.tilesOfDevice();
  tilerun::checked(tr_map_evenly(graph.get(), tensor.get(), tiles.begin(), tiles.end(), minElementsPerTile, grainSize));
}

// A tile gets whole vectors, and at least 128 bytes.
inline void mapTensorLinearly(poplar::Graph &graph, const poplar::Tensor &tensor) {
  constexpr unsigned LEAST_BYTES = 128;
  const poplar::Type type = tensor.elementType();
  mapTensorLinearly(graph, tensor, LEAST_BYTES / type.size(), graph.getTarget().getVectorWidth(type));
}

} // namespace poputil
