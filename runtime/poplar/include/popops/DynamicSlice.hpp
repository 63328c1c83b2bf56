// Slices whose offsets are in a tensor. They wrap around the ends of their dimensions.
#pragma once

#include "ElementWise.hpp"

namespace tilerun {

// (offset + step * i) mod length, for each i below `count`.
inline poplar::Tensor wrapped(Ops &ops, const poplar::Tensor &offset, int step, std::size_t count, std::size_t length) {
  const poplar::Type wide = poplar::LONGLONG;
  const poplar::Tensor places =
      ops.apply(step > 0 ? "popops.add" : "popops.sub", {ops.counting(wide, count), ops.as(offset, wide)});
  return ops.apply("popops.mod", {places, ops.constant(wide, length)}, "", poplar::INT);
}

inline poplar::Tensor gather(Ops &ops, const poplar::Tensor &tensor, unsigned dimension, const poplar::Tensor &places) {
  return ops.call("gather.rows", {dense(tensor.dimRoll(dimension)), dense(places)}, "", tensor.elementType())
      .dimRoll(0, dimension);
}

} // namespace tilerun

namespace popops {

inline poplar::Tensor dynamicSlice(poplar::Graph &graph, const poplar::Tensor &tensor, const poplar::Tensor &offsets,
                                   const std::vector<std::size_t> &dimensions, const std::vector<std::size_t> &sizes,
                                   TILERUN_TAIL) {
  tilerun::require(offsets.numElements() == dimensions.size() && sizes.size() == dimensions.size(),
                   "a dynamic slice needs an offset and a size for each of its dimensions");
  tilerun::Ops ops(graph, sequence, context);
  poplar::Tensor part = tensor;
  for (std::size_t place = 0; place < dimensions.size(); ++place) {
    const unsigned dimension = dimensions[place];
    part = tilerun::gather(ops, part, dimension,
                           tilerun::wrapped(ops, offsets.flatten()[place], 1, sizes[place], part.dim(dimension)));
  }
  return part;
}

inline void dynamicUpdate(poplar::Graph &graph, const poplar::Tensor &tensor, const poplar::Tensor &part,
                          const poplar::Tensor &offsets, const std::vector<std::size_t> &dimensions,
                          const std::vector<std::size_t> &sizes, TILERUN_TAIL) {
  tilerun::require(offsets.numElements() == dimensions.size() && sizes.size() == dimensions.size(),
                   "a dynamic update needs an offset and a size for each of its dimensions");
  tilerun::Ops ops(graph, sequence, context);
  poplar::Tensor spread = part;
  poplar::Tensor isInside = ops.constant(poplar::BOOL, true);
  for (std::size_t place = 0; place < dimensions.size(); ++place) {
    const unsigned dimension = dimensions[place];
    const std::size_t length = tensor.dim(dimension);
    const poplar::Tensor sources = tilerun::wrapped(ops, offsets.flatten()[place], -1, length, length);
    tilerun::Shape along(tensor.rank() - dimension, 1);
    along[0] = length;
    isInside = logicalAnd(graph, isInside, lt(graph, sources, sizes[place], sequence, context).reshape(along), sequence,
                          context);
    spread = tilerun::gather(ops, spread, dimension, min(graph, sources, sizes[place] - 1, sequence, context));
  }
  ops.assign(select(graph, spread, tensor, isInside, sequence, context), tensor);
}

} // namespace popops
