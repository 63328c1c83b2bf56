// A run of a tensor's elements.
#pragma once

#include <cstddef>
#include <ostream>

namespace poplar {

class Interval {
  std::size_t first = 0;
  std::size_t last = 0;

public:
  Interval() = default;
  Interval(std::size_t begin, std::size_t end) : first(begin), last(end) {}

  std::size_t begin() const { return first; }
  std::size_t end() const { return last; }
  std::size_t lower() const { return first; }
  std::size_t upper() const { return last; }
  std::size_t size() const { return last - first; }

  friend bool operator==(Interval a, Interval b) { return a.first == b.first && a.last == b.last; }
  friend bool operator!=(Interval a, Interval b) { return !(a == b); }
  friend bool operator<(Interval a, Interval b) { return a.first != b.first ? a.first < b.first : a.last < b.last; }
  friend std::ostream &operator<<(std::ostream &out, Interval run) {
    return out << '[' << run.first << ',' << run.last << ')';
  }
};

} // namespace poplar
