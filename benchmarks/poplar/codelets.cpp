// The vertices of figures.cpp. Each does the arithmetic of a published program, in that program's manner.
#include <poplar/Vertex.hpp>

using namespace poplar;

using Pair = float __attribute__((ext_vector_type(2)));
using PaddedLines = Input<VectorList<float, VectorListLayout::DELTANELEMENTS, sizeof(Pair)>>;
using Lines = Output<VectorList<float, VectorListLayout::DELTANELEMENTS>>;

struct Dot : Vertex {
  Input<Vector<float>> a;
  Input<Vector<float>> b;
  Output<float> sum;

  bool compute() {
    float total = 0;
    for (unsigned i = 0; i < a.size(); ++i) {
      total += a[i] * b[i];
    }
    *sum = total;
    return true;
  }
};

// One step of diffusion in a box, two cells at a time. `in` has a border of one cell.
template <unsigned axes> struct Diffuse : Vertex {
  PaddedLines in;
  Lines out;
  // The lines in one plane of a 3-D box.
  unsigned across;
  float rate;

  // The sum of the cells at one place in the lines around one.
  template <typename T> T around(unsigned line, unsigned at) {
    const auto cell = [&](unsigned other) { return reinterpret_cast<const T *>(in[other].data())[at]; };
    if constexpr (axes == 2) {
      return cell(line - 1) + cell(line + 1);
    } else {
      return cell(line - 1) + cell(line + 1) + cell(line - across - 2) + cell(line + across + 2);
    }
  }

  bool compute() {
    const float kept = 1 - 2 * axes * rate;
    unsigned line = axes == 2 ? 0 : across + 2;
    unsigned in_plane = 0;
    for (unsigned row = 0; row < out.size(); ++row) {
      // Between two planes lie two lines of the border.
      const bool starts_plane = axes == 3 && in_plane == across;
      line += starts_plane ? 3 : 1;
      in_plane = starts_plane ? 1 : in_plane + 1;
      const float *cells = in[line].data();
      const unsigned length = out[row].size();
      // A pair starts at an even place, so the first cell is alone, and the last may be.
      for (const unsigned at : {1U, length}) {
        out[row][at - 1] = kept * cells[at] + rate * (around<float>(line, at) + cells[at - 1] + cells[at + 1]);
      }
      const auto *pairs = reinterpret_cast<const Pair *>(cells);
      for (unsigned at = 1; at < (length + 1) / 2; ++at) {
        const Pair sides{pairs[at - 1].y + pairs[at].y, pairs[at].x + pairs[at + 1].x};
        const Pair next = kept * pairs[at] + rate * (around<Pair>(line, at) + sides);
        out[row][2 * at - 1] = next.x;
        out[row][2 * at] = next.y;
      }
    }
    return true;
  }
};

template struct Diffuse<2>;
template struct Diffuse<3>;

// One step of the Aliev-Panfilov model of heart tissue, a cell at a time.
struct Excite : Vertex {
  PaddedLines in;
  Lines out;
  InOut<VectorList<float, VectorListLayout::DELTANELEMENTS>> recovery;
  float rate;
  float step;
  float gain;
  float threshold;
  float offset;
  float epsilon;
  float mu1;
  float mu2;

  bool compute() {
    for (unsigned row = 0; row < out.size(); ++row) {
      const float *cells = &in[row + 1][1];
      float *slow = recovery[row].data();
      for (int at = 0; at < static_cast<int>(out[row].size()); ++at) {
        const float spread = in[row][at + 1] + in[row + 2][at + 1] + cells[at - 1] + cells[at + 1] - 4 * cells[at];
        const float firing = gain * cells[at] * (cells[at] - threshold) * (cells[at] - 1);
        out[row][at] = cells[at] + step * (rate * spread - firing - cells[at] * slow[at]);
        const float pace = epsilon + mu1 * slow[at] / (mu2 + cells[at]);
        slow[at] -= step * pace * (slow[at] + gain * cells[at] * (cells[at] - offset - 1));
      }
    }
    return true;
  }
};
