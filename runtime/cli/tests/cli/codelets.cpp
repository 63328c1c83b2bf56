// Vertices for the tests of C++ codelets.
#include <cassert>
#include <ipu_vector_math>
#include <poplar/Vertex.hpp>
#include <print.h>

using namespace poplar;

#ifndef GAIN
#define GAIN 1
#endif

// A vertex from `x` to `y`, whose `compute` has this body.
#define MAP(Name, T, ...)                                                                                              \
  class Name : public Vertex {                                                                                         \
  public:                                                                                                              \
    Input<Vector<T, VectorLayout::SPAN, 8>> x;                                                                         \
    Output<Vector<T, VectorLayout::ONE_PTR, 8>> y;                                                                     \
    bool compute() {                                                                                                   \
      __VA_ARGS__;                                                                                                     \
      return true;                                                                                                     \
    }                                                                                                                  \
  }
#define EACH for (unsigned i = 0; i < x.size(); ++i)

int depth(int n, const int *above) { return n == 0 ? 0 : depth(n + 1, &n) ^ *above; }

void square(const float2 *pairs, float2 *squares, unsigned count) {
  for (unsigned i = 0; i < count; ++i) {
    squares[i] = pairs[i] * pairs[i];
  }
}

MAP(Gain, int, EACH y[i] = GAIN * x[i]);
MAP(Divide, int, EACH y[i] = 1000 / x[i]);
MAP(Squares, float, EACH y[i] = x[i] * x[i]);
MAP(PairedSquares, float,
    square(reinterpret_cast<const float2 *>(x.data()), reinterpret_cast<float2 *>(y.data()), x.size() / 2));
MAP(
    Barrier, int, EACH {
      y[i] = x[i];
      asm volatile("" ::: "memory");
    });
MAP(Print, int, EACH y[i] = printf("<%d>", x[i]));

MAP(ReadsPast, int, EACH y[i] = x[i + 1]);
MAP(Indexes, int, EACH y[x[i]] = 1);
MAP(WritesInput, int, x[0] = 1);
MAP(LocalArray, int, int few[3] = {}; EACH few[x[i]] = i; EACH y[i] = few[x[i] % 3]);
const int PRIMES[] = {2, 3, 5};
MAP(ConstantArray, int, EACH y[i] = PRIMES[x[i]]);
int counts[2][3];
MAP(StaticArray, int, EACH y[i] = ++counts[1][x[i]]);
int digits[16];
MAP(
    UpToTheEnd, int, EACH digits[x[i]] = 1; EACH y[i] = 0;
    for (const int *at = digits + x[0]; at != digits + 16; ++at) { y[0] += *at; });
MAP(Asserts, int, EACH assert(x[i] < 3));
MAP(Fails, int, return x[0] == 0);
MAP(Recurses, int, y[0] = depth(x[0], x.data()));
MAP(Assembly, int, __asm__ volatile("add %0, %1, 1" : "=r"(y[0]) : "r"(x[0]) : "$m0"));
MAP(Circles, int, printf("started\n"); for (unsigned char at = 0; x[at] == 0; at += 2){});
MAP(Endless, int, printf("started\n"); while (x[0] > 0){});

struct MemberArray : Vertex {
  Input<Vector<int>> x;
  Output<Vector<int>> y;
  bool compute() {
    EACH y[i] = ++seen[x[i]];
    return true;
  }

private:
  int seen[3];
};

namespace demo {

template <typename T> struct Scaled : Vertex {
  T scale;
};

template <typename T, bool negates> class Accumulate : public Scaled<T> {
public:
  Accumulate();

  Vector<Input<Vector<T>>> rows;
  InOut<Vector<T>> sums;
  const Vector<unsigned short> repeats;

  void compute() {
    for (unsigned row = 0; row < rows.size(); ++row) {
      for (const T term : rows[row]) {
        sums[row] += (negates ? -term : term) * this->scale * static_cast<T>(repeats[row]);
      }
    }
  }
};

template class Accumulate<half, true>;
template class Accumulate<int, false>;

} // namespace demo

class Workers : public MultiVertex {
public:
  Input<Vector<int>> x;
  Output<Vector<int>> y;

  bool compute(unsigned worker) {
    for (unsigned i = worker; i < x.size(); i += numWorkers()) {
      y[i] = 10 * x[i] + static_cast<int>(worker);
    }
    return true;
  }
};

struct Updates : Vertex {
  Input<int> x;
  Output<int> y;

  bool compute() {
    y = x;
    y += 1U;
    y *= 2.5;
    y <<= x;
    ++y;
    return true;
  }
};

struct HalfFields : Vertex {
  Input<half> x;
  Output<half> y;

  bool compute() {
    half sum = -x;
    sum += x;
    y = sum + x * x;
    y += x;
    const half2 pair = half2{1, 2} * x;
    return y > x && pair[1] == 6;
  }
};

class Dot : public Vertex {
public:
  Input<Vector<float>> x;
  Output<float> y;

  bool compute() {
    float sum = 0;
    for (unsigned i = 0; i < x.size() / 2; ++i) {
      sum += x[i] * x[x.size() / 2 + i];
    }
    y = sum;
    return true;
  }
};
