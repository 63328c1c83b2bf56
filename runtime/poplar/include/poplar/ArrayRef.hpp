// Borrowed lists and text.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <vector>
// Programs for Graphcore's SDK count on it to include this.
#if __cplusplus >= 201703L
#include <optional>
#endif

namespace poplar {

template <typename T> class ArrayRef {
  const T *first = nullptr;
  std::size_t count = 0;

public:
  using value_type = T;
  using iterator = const T *;
  using const_iterator = const T *;

  ArrayRef() = default;
  ArrayRef(const T *entries, std::size_t size) : first(entries), count(size) {}
  ArrayRef(const std::vector<T> &entries) : ArrayRef(entries.data(), entries.size()) {}
  ArrayRef(const std::initializer_list<T> &entries) : ArrayRef(entries.begin(), entries.size()) {}
  template <std::size_t size> ArrayRef(const std::array<T, size> &entries) : ArrayRef(entries.data(), size) {}
  template <std::size_t size> ArrayRef(const T (&entries)[size]) : ArrayRef(entries, size) {}

  const T *data() const { return first; }
  std::size_t size() const { return count; }
  bool empty() const { return count == 0; }
  const T *begin() const { return first; }
  const T *end() const { return first + count; }
  const T &front() const { return *first; }
  const T &back() const { return first[count - 1]; }
  const T &operator[](std::size_t index) const { return first[index]; }
  std::vector<T> cloneTo() const { return std::vector<T>(begin(), end()); }
};

using StringRef = const std::string &;

} // namespace poplar
