// The chip's compiler's built-in functions.
#pragma once

#include "poplar/TileConstants.hpp"
#include "tilerun/maths.hpp"
#include "tilerun/vectors.h"

namespace tilerun {

// The unsigned integers that have the bits of a `T`.
template <typename T>
using Bits = VectorOf<std::conditional_t<sizeof(Lane<T>) == sizeof(short), unsigned short, unsigned>, lanes<T>>;

// One instruction for each 64 bits, which works on the bits of its operands.
template <typename T, typename Operation> T bitwise(Operation operation, T x, T y) {
  const auto on_bits = [](Operation operation, T x, T y) {
    return __builtin_bit_cast(T, operation(__builtin_bit_cast(Bits<T>, x), __builtin_bit_cast(Bits<T>, y)));
  };
  return instructions<words<T>>(on_bits, operation, x, y);
}

// Likewise, for a comparison that sets all the bits of the lanes in which it holds.
template <typename T, typename Comparison> T compare(Comparison comparison, T x, T y) {
  const auto to_mask = [](Comparison comparison, T x, T y) {
    using Vector = VectorOf<Lane<T>, lanes<T>>;
    return __builtin_bit_cast(T, comparison(__builtin_bit_cast(Vector, x), __builtin_bit_cast(Vector, y)));
  };
  return instructions<words<T>>(to_mask, comparison, x, y);
}

} // namespace tilerun

#define TILERUN_BINARY(name, how, expression)                                                                          \
  template <typename T> T __builtin_ipu_##name(T first, std::common_type_t<T> second) {                                \
    return tilerun::how([](auto x, auto y) { return expression; }, first, second);                                     \
  }
#define TILERUN_BITWISE(name, expression)                                                                              \
  TILERUN_BINARY(name, bitwise, expression)                                                                            \
  TILERUN_BINARY(name##_f32, bitwise, expression)                                                                      \
  TILERUN_BINARY(name##_v2f32, bitwise, expression)
TILERUN_BITWISE(andc, (x & ~y))
TILERUN_BINARY(and_f32, bitwise, (x & y))
TILERUN_BINARY(and_v2f32, bitwise, (x & y))
TILERUN_BINARY(or_f32, bitwise, (x | y))
TILERUN_BINARY(or_v2f32, bitwise, (x | y))
TILERUN_BINARY(cmpeq, compare, x == y)
TILERUN_BINARY(cmpne, compare, x != y)
TILERUN_BINARY(cmplt, compare, x < y)
TILERUN_BINARY(cmple, compare, x <= y)
TILERUN_BINARY(cmpgt, compare, x > y)
TILERUN_BINARY(cmpge, compare, x >= y)
#undef TILERUN_BITWISE
#undef TILERUN_BINARY

#define TILERUN_UNARY(name, function)                                                                                  \
  template <typename T> T __builtin_ipu_##name(T x) { return ipu::function(x); }
TILERUN_UNARY(exp, exp)
TILERUN_UNARY(exp2, exp2)
TILERUN_UNARY(ln, log)
TILERUN_UNARY(log2, log2)
TILERUN_UNARY(rsqrt, rsqrt)
TILERUN_UNARY(sigm, sigmoid)
TILERUN_UNARY(tanh, tanh)
#undef TILERUN_UNARY

template <typename T> T __builtin_ipu_max(T x, std::common_type_t<T> y) { return ipu::fmax(x, y); }
template <typename T> T __builtin_ipu_min(T x, std::common_type_t<T> y) { return ipu::fmin(x, y); }

template <typename T> T __builtin_ipu_absadd(T first, T second) {
  const auto add = [](T x, T y) { return static_cast<T>(ipu::fabs(x) + ipu::fabs(y)); };
  return tilerun::instructions<tilerun::words<T>>(add, first, second);
}

template <typename T> T __builtin_ipu_absmax(T first, T second) {
  const auto larger = [](T x, T y) { return ipu::fmax(ipu::fabs(x), ipu::fabs(y)); };
  return tilerun::instructions<tilerun::words<T>>(larger, first, second);
}

// `bounds` are the least and the greatest result.
template <typename T, typename Bounds> T __builtin_ipu_clamp(T value, Bounds bounds) {
  const auto clamp = [](T x, Bounds limits) {
    return tilerun::each_lane(
        [=](float lane) { return lane < limits[0]   ? limits[0]
                                 : lane > limits[1] ? limits[1]
                                                    : lane; }, x);
  };
  return tilerun::instructions<tilerun::words<T>>(clamp, value, bounds);
}

// The sum of each pair.
inline float __builtin_ipu_sum(half2 pair) {
  return tilerun::instructions<1>([](half2 x) { return static_cast<float>(x[0]) + static_cast<float>(x[1]); }, pair);
}
inline float2 __builtin_ipu_sum(half4 pairs) {
  return tilerun::instructions<1>(
      [](half4 x) {
        return float2{__builtin_ipu_sum(x.lo), __builtin_ipu_sum(x.hi)};
      },
      pairs);
}

template <typename T> auto __builtin_ipu_isnan(T x) { return x != x; } // NOLINT(misc-redundant-expression)
template <typename T> auto __builtin_ipu_isinf(T x) {
  return ipu::fabs(x) == static_cast<tilerun::Lane<T>>(__builtin_inff());
}
template <typename T> auto __builtin_ipu_isfinite(T x) {
  return ipu::fabs(x) < static_cast<tilerun::Lane<T>>(__builtin_inff());
}

inline unsigned __builtin_ipu_popc(int x) { return __builtin_popcount(x); }

// These work on registers and units that are not modelled. A vertex that calls one is refused by its name.
extern "C" {
unsigned __builtin_ipu_uget(unsigned index);
void __builtin_ipu_uput(unsigned value, unsigned index);
void __builtin_ipu_put(unsigned value, unsigned index);
unsigned __builtin_ipu_get_of_another_register(unsigned index);
unsigned __builtin_ipu_get_scount_l();
unsigned __builtin_ipu_get_scount_u();
void *__builtin_ipu_get_vertex_base();
unsigned __builtin_ipu_get_tile_id();
unsigned __builtin_ipu_urand32();
unsigned long long __builtin_ipu_urand64();
float __builtin_ipu_urand_f32();
half __builtin_ipu_urand_f16();
half2 __builtin_ipu_f16v2grand();
float2 __builtin_ipu_f32v2grand();
uint2 __builtin_ipu_tapack(const void *first, const void *second, const void *third);
void __builtin_ipu_ld64putcs(unsigned index);
void __builtin_ipu_ld128putcs(unsigned index);
float2 __builtin_ipu_f32v2axpy(float2 x, float2 y);
float2 __builtin_ipu_f32v2gina(float2 x, unsigned flags);
void __builtin_ipu_f32v2aop(float2 x, float2 y, unsigned flags);
unsigned __builtin_ipu_shuf8x8lo(unsigned x, unsigned y);
unsigned __builtin_ipu_shuf8x8hi(unsigned x, unsigned y);
}

inline unsigned __builtin_ipu_get(unsigned index) {
  return index == CSR_W_WSR__INDEX ? tilerun_worker() : __builtin_ipu_get_of_another_register(index);
}
