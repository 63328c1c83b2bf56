// The `ipu` functions of floats, halves and their vectors. Their costs are those in src/passes/library.rs.
#pragma once

#include "lanes.hpp"
#include "runtime.hpp"

// clang-format off
#define TILERUN_UNARY_FUNCTIONS(F)                                                                                     \
  F(acos) F(acosh) F(asin) F(asinh) F(atan) F(atanh) F(cbrt) F(ceil) F(cos) F(cosh) F(erf) F(erfc) F(exp) F(exp2)      \
  F(expm1) F(fabs) F(floor) F(lgamma) F(log) F(log10) F(log1p) F(log2) F(nearbyint) F(rint) F(round) F(sin) F(sinh)    \
  F(sqrt) F(tan) F(tanh) F(tgamma) F(trunc)
#define TILERUN_BINARY_FUNCTIONS(F) F(atan2) F(copysign) F(fdim) F(fmax) F(fmin) F(fmod) F(hypot) F(pow) F(remainder)
// clang-format on

namespace tilerun::maths {

// Each function is a type, whose name the passes find in that of `apply`.
#define TILERUN_FUNCTION(name)                                                                                         \
  struct name {                                                                                                        \
    template <typename... Floats> float operator()(Floats... x) const { return __builtin_##name##f(x...); }            \
  };
TILERUN_UNARY_FUNCTIONS(TILERUN_FUNCTION)
TILERUN_BINARY_FUNCTIONS(TILERUN_FUNCTION)
#undef TILERUN_FUNCTION

struct rsqrt {
  float operator()(float x) const { return 1.0F / __builtin_sqrtf(x); }
};
struct sigmoid {
  float operator()(float x) const { return 1.0F / (1.0F + __builtin_expf(-x)); }
};

template <bool halves, unsigned count, typename Function, typename T, typename... Others>
__attribute__((noinline, const)) T apply(T first, Others... others) {
  return each_lane(Function{}, first, others...);
}

} // namespace tilerun::maths

namespace ipu {

#define TILERUN_APPLY(name) tilerun::maths::apply<tilerun::has_halves<T>, tilerun::lanes<T>, tilerun::maths::name>
#define TILERUN_UNARY(name)                                                                                            \
  template <typename T> tilerun::Real<T> name(T x) { return TILERUN_APPLY(name)(x); }
#define TILERUN_BINARY(name)                                                                                           \
  template <typename T> tilerun::Real<T> name(T x, std::common_type_t<T> y) { return TILERUN_APPLY(name)(x, y); }
TILERUN_UNARY_FUNCTIONS(TILERUN_UNARY)
TILERUN_UNARY(rsqrt)
TILERUN_UNARY(sigmoid)
TILERUN_BINARY_FUNCTIONS(TILERUN_BINARY)
#undef TILERUN_BINARY
#undef TILERUN_UNARY
#undef TILERUN_APPLY

template <typename T> tilerun::Real<T> fma(T x, T y, T z) { return x * y + z; }

} // namespace ipu
