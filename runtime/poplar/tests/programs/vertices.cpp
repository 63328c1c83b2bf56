// The vertices of api.cpp.
#include <poplar/Vertex.hpp>

using namespace poplar;

// Each row's sum, times `scale`, plus `offset`.
template <typename T> struct RowSums : Vertex {
  Vector<Input<Vector<T>>> rows;
  Input<T> scale;
  Output<Vector<T>> sums;
  T offset;

  bool compute() {
    for (unsigned row = 0; row < rows.size(); ++row) {
      T sum = 0;
      for (const T term : rows[row]) {
        sum += term;
      }
      sums[row] = sum * *scale + offset;
    }
    return true;
  }
};

template struct RowSums<float>;

// Adds to one entry how often it has run.
struct Tally : Vertex {
  InOut<Vector<float>> entries;
  unsigned place;
  unsigned calls;

  bool compute() {
    entries[place] += static_cast<float>(++calls);
    return true;
  }
};
