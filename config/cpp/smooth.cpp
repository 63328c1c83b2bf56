// A codelet, as it would be written for Graphcore's SDK.
#include <poplar/Vertex.hpp>

using namespace poplar;

// Moves each inner entry of each row toward the mean of its two neighbours. The workers take the rows in turn.
class Smooth : public MultiVertex {
public:
  Input<VectorList<float, VectorListLayout::DELTANELEMENTS>> in;
  Output<VectorList<float, VectorListLayout::DELTANELEMENTS>> out;
  float rate;

  bool compute(unsigned worker) {
    for (unsigned row = worker; row < in.size(); row += numWorkers()) {
      const unsigned last = in[row].size() - 1;
      out[row][0] = in[row][0];
      out[row][last] = in[row][last];
      for (unsigned i = 1; i < last; ++i) {
        const float mean = 0.5F * (in[row][i - 1] + in[row][i + 1]);
        out[row][i] = in[row][i] + rate * (mean - in[row][i]);
      }
    }
    return true;
  }
};
