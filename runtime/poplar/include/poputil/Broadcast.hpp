#pragma once

#include "../poplar/Tensor.hpp"

namespace poputil {

inline void broadcastToMatch(poplar::Tensor &tensor, const std::vector<std::size_t> &shape) {
  tensor = tensor.broadcastTo(shape);
}

inline void broadcastToMatch(poplar::Tensor &first, poplar::Tensor &second) {
  std::vector<std::size_t> shape = first.shape();
  std::vector<std::size_t> other = second.shape();
  if (shape.size() < other.size()) {
    shape.swap(other);
  }
  std::transform(other.rbegin(), other.rend(), shape.rbegin(), shape.rbegin(),
                 [](std::size_t a, std::size_t b) { return b == 1 ? a : b; });
  broadcastToMatch(first, shape);
  broadcastToMatch(second, shape);
}

} // namespace poputil
