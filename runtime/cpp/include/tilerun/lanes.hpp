// Code that serves both a number and a vector of numbers.
#pragma once

#include <stddef.h>
#include <type_traits>
#include <utility>

namespace tilerun {

template <typename T, size_t count> using VectorOf __attribute__((ext_vector_type(count))) = T;

template <typename T> struct Lanes {
  using Lane = T;
  static constexpr size_t count = 1;
};
template <typename T, size_t count_> struct Lanes<VectorOf<T, count_>> {
  using Lane = T;
  static constexpr size_t count = count_;
};

template <typename T> using Lane = typename Lanes<T>::Lane;
template <typename T> constexpr size_t lanes = Lanes<T>::count;

template <typename T> constexpr bool has_halves = std::is_same_v<Lane<T>, _Float16>;
// `T`, if it has floats or halves.
template <typename T> using Real = std::enable_if_t<has_halves<T> || std::is_same_v<Lane<T>, float>, T>;

// Applies a function of floats to each lane.
template <typename Function, typename T, typename... Others> T each_lane(Function function, T first, Others... others) {
  if constexpr (lanes<T> == 1) {
    return static_cast<T>(function(static_cast<float>(first), static_cast<float>(others)...));
  } else {
    for (size_t lane = 0; lane < lanes<T>; ++lane) {
      first[lane] = each_lane(function, static_cast<Lane<T>>(first[lane]), static_cast<Lane<T>>(others[lane])...);
    }
    return first;
  }
}

// The instructions of something that takes one for each 64 bits.
template <typename T> constexpr unsigned words = (sizeof(T) + 7) / 8;

} // namespace tilerun
