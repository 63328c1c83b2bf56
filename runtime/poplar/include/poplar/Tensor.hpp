// Views of a graph's variables.
#pragma once

#include "ArrayRef.hpp"
#include "Interval.hpp"
#include "Type.hpp"
#include <algorithm>
#include <memory>
#include <numeric>
#include <sstream>
#include <vector>

namespace tilerun {

using Shape = std::vector<std::size_t>;

inline TrSizes sizes(poplar::ArrayRef<std::size_t> list) { return {list.data(), list.size()}; }

inline std::size_t product(const Shape &shape, std::size_t first, std::size_t end) {
  std::size_t count = 1;
  for (std::size_t axis = first; axis < end; ++axis) {
    count *= shape[axis];
  }
  return count;
}

} // namespace tilerun

namespace poplar {

class Tensor;
Tensor concat(ArrayRef<Tensor> tensors, unsigned dimension = 0);

class Tensor {
  using Shape = tilerun::Shape;

  std::shared_ptr<TrTensor> view;
  Type type;

  Tensor like(TrTensor *made) const { return {made, type}; }

  // With `middle` in place of the dimensions from `first` to `end`.
  Tensor replace(std::size_t first, std::size_t end, ArrayRef<std::size_t> middle) const {
    const Shape old = shape();
    tilerun::require(first <= end && end <= old.size(), "a range of dimensions is outside the tensor's");
    Shape changed(old.data(), old.data() + first);
    changed.insert(changed.end(), middle.begin(), middle.end());
    changed.insert(changed.end(), old.data() + end, old.data() + old.size());
    return reshape(changed);
  }

public:
  Tensor() = default;
  Tensor(TrTensor *made, const Type &element) : view(tilerun::checked(made), tr_tensor_free), type(element) {}

  const TrTensor *get() const {
    tilerun::require(valid(), "a tensor has not been given a value");
    return view.get();
  }
  bool valid() const { return view != nullptr; }

  Type elementType() const { return type; }
  Shape shape() const {
    const TrSizes sizes = tr_shape(get());
    return Shape(sizes.first, sizes.first + sizes.count);
  }
  unsigned rank() const { return tr_shape(get()).count; }
  std::size_t numElements() const { return tilerun::product(shape(), 0, rank()); }
  std::size_t dim(unsigned dimension) const {
    if (dimension >= rank()) {
      throw index_error("a tensor of shape " + shapeToString() + " has no dimension " + std::to_string(dimension));
    }
    return tr_shape(get()).first[dimension];
  }
  std::string shapeToString() const {
    std::string text;
    for (const std::size_t size : shape()) {
      text += (text.empty() ? "" : ",") + std::to_string(size);
    }
    return "{" + text + "}";
  }
  bool isContiguous() const { return tilerun::checked(tr_is_contiguous(get())); }

  Tensor operator[](std::size_t index) const { return slice(index, index + 1).replace(0, 1, {}); }
  Tensor index(ArrayRef<std::size_t> indices) const {
    return std::accumulate(indices.begin(), indices.end(), *this,
                           [](const Tensor &t, std::size_t at) { return t[at]; });
  }

  Tensor slice(std::size_t begin, std::size_t end, unsigned dimension = 0) const {
    return like(tr_slice(get(), dimension, begin, end));
  }
  Tensor slice(const Interval &run, unsigned dimension = 0) const { return slice(run.begin(), run.end(), dimension); }
  Tensor slice(ArrayRef<std::size_t> begin, ArrayRef<std::size_t> end) const {
    tilerun::require(begin.size() == end.size(), "a slice needs as many ends as beginnings");
    Tensor part = *this;
    for (unsigned dimension = 0; dimension < begin.size(); ++dimension) {
      part = part.slice(begin[dimension], end[dimension], dimension);
    }
    return part;
  }
  std::vector<Tensor> slices(ArrayRef<Interval> runs, unsigned dimension = 0) const {
    std::vector<Tensor> parts;
    for (const Interval &run : runs) {
      parts.push_back(slice(run, dimension));
    }
    return parts;
  }
  std::vector<Tensor> slices(const std::vector<std::vector<Interval>> &groups, unsigned dimension = 0) const {
    std::vector<Tensor> parts;
    parts.reserve(groups.size());
    for (const std::vector<Interval> &runs : groups) {
      parts.push_back(concat(slices(runs, dimension), dimension));
    }
    return parts;
  }
  Tensor subSample(unsigned stride, unsigned dimension) const { return like(tr_step_by(get(), dimension, stride)); }
  Tensor reverse(unsigned dimension) const { return like(tr_reverse(get(), dimension)); }

  Tensor reshape(ArrayRef<std::size_t> sizes) const { return like(tr_reshape(get(), tilerun::sizes(sizes))); }
  Tensor reshapePartial(unsigned begin, unsigned end, ArrayRef<std::size_t> sizes) const {
    return replace(begin, end, sizes);
  }
  Tensor flatten() const { return reshape({numElements()}); }
  Tensor flatten(unsigned begin, unsigned end) const {
    return replace(begin, end, {tilerun::product(shape(), begin, std::min(end, rank()))});
  }
  // Each index is a dimension of this tensor, before which one of size 1 is added.
  Tensor expand(ArrayRef<std::size_t> indices) const {
    Shape places = indices.cloneTo();
    std::sort(places.rbegin(), places.rend());
    return std::accumulate(places.begin(), places.end(), *this,
                           [](const Tensor &t, std::size_t at) { return t.replace(at, at, {1}); });
  }
  Tensor squeeze(ArrayRef<std::size_t> indices) const {
    Shape places = indices.cloneTo();
    std::sort(places.rbegin(), places.rend());
    return std::accumulate(places.begin(), places.end(), *this,
                           [](const Tensor &t, std::size_t at) { return t.replace(at, at + 1, {}); });
  }

  Tensor dimShuffle(ArrayRef<unsigned> order) const {
    return like(tr_permute(get(), tilerun::sizes(Shape(order.begin(), order.end()))));
  }
  // The dimensions that are not named keep their order.
  Tensor dimShufflePartial(ArrayRef<unsigned> sources, ArrayRef<unsigned> destinations) const {
    tilerun::require(sources.size() == destinations.size(), "each dimension that moves needs a destination");
    std::vector<unsigned> order;
    unsigned unmoved = 0;
    for (unsigned place = 0; place < rank(); ++place) {
      const unsigned *named = std::find(destinations.begin(), destinations.end(), place);
      while (std::find(sources.begin(), sources.end(), unmoved) != sources.end()) {
        ++unmoved;
      }
      order.push_back(named == destinations.end() ? unmoved++ : sources[named - destinations.begin()]);
    }
    return dimShuffle(order);
  }
  Tensor dimRoll(unsigned dimension, unsigned place = 0) const { return dimShufflePartial({dimension}, {place}); }
  Tensor transpose() const { return dimShuffle({1, 0}); }

  // By NumPy's rules.
  Tensor broadcastTo(ArrayRef<std::size_t> sizes) const { return like(tr_broadcast(get(), tilerun::sizes(sizes))); }
  // All of a dimension, so many times over.
  Tensor broadcast(unsigned times, unsigned dimension) const {
    const Tensor spaced = replace(dimension, dimension + 1, {1, dim(dimension)});
    Shape repeated = spaced.shape();
    repeated[dimension] = times;
    return spaced.broadcastTo(repeated).flatten(dimension, dimension + 2);
  }
};

inline Tensor concat(ArrayRef<Tensor> tensors, unsigned dimension) {
  std::vector<const TrTensor *> views;
  for (const Tensor &tensor : tensors) {
    views.push_back(tensor.get());
  }
  return {tr_concat(views.data(), views.size(), dimension), tensors.empty() ? Type() : tensors[0].elementType()};
}

inline Tensor concat(const Tensor &first, const Tensor &second, unsigned dimension = 0) {
  return concat({first, second}, dimension);
}

inline Tensor append(const Tensor &first, const Tensor &entry, unsigned dimension = 0) {
  return concat(first, entry.expand({dimension}), dimension);
}

inline std::ostream &operator<<(std::ostream &out, const Tensor &tensor) {
  return out << "<tensor of " << tensor.elementType() << ' ' << tensor.shapeToString() << '>';
}

} // namespace poplar
