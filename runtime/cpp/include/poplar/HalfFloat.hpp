// `half`, and the standard library's functions for it.
#pragma once

#include "../ipudef.h"
#include "../tilerun/maths.hpp"
#include <cmath>
#include <limits>
#include <type_traits>

// NOLINTBEGIN(cert-dcl58-cpp): codelets expect the standard library to know the chip's type.
namespace std {

#define TILERUN_UNARY(name)                                                                                            \
  inline half name(half x) { return ipu::name(x); }
#define TILERUN_BINARY(name)                                                                                           \
  inline half name(half x, half y) { return ipu::name(x, y); }
TILERUN_UNARY_FUNCTIONS(TILERUN_UNARY)
TILERUN_BINARY_FUNCTIONS(TILERUN_BINARY)
#undef TILERUN_BINARY
#undef TILERUN_UNARY

inline half abs(half x) { return ipu::fabs(x); }
inline bool isnan(half x) { return __builtin_isnan(x) != 0; }
inline bool isinf(half x) { return __builtin_isinf(x) != 0; }
inline bool isfinite(half x) { return __builtin_isfinite(x) != 0; }
inline bool signbit(half x) { return signbit(static_cast<float>(x)); }

template <> struct numeric_limits<half> : numeric_limits<float> {
  static constexpr int digits = __FLT16_MANT_DIG__;
  static constexpr int digits10 = __FLT16_DIG__;
  static constexpr int max_digits10 = __FLT16_DECIMAL_DIG__;
  static constexpr int min_exponent = __FLT16_MIN_EXP__;
  static constexpr int min_exponent10 = __FLT16_MIN_10_EXP__;
  static constexpr int max_exponent = __FLT16_MAX_EXP__;
  static constexpr int max_exponent10 = __FLT16_MAX_10_EXP__;

  static constexpr half min() { return __FLT16_MIN__; }
  static constexpr half max() { return __FLT16_MAX__; }
  static constexpr half lowest() { return -__FLT16_MAX__; }
  static constexpr half epsilon() { return __FLT16_EPSILON__; }
  static constexpr half denorm_min() { return __FLT16_DENORM_MIN__; }
  static constexpr half infinity() { return static_cast<half>(__builtin_inff()); }
  static constexpr half quiet_NaN() { return static_cast<half>(__builtin_nanf("")); }
};

} // namespace std
// NOLINTEND(cert-dcl58-cpp)
