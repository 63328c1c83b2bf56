// A half whose bits can be read and set.
#pragma once

#include "HalfFloat.hpp"

namespace poplar {

class IeeeHalf {
  half value;

public:
  IeeeHalf() = default;
  IeeeHalf(float number) : value(static_cast<half>(number)) {}
  operator float() const { return value; }

  static IeeeHalf fromBits(uint16_t bits) { return __builtin_bit_cast(IeeeHalf, bits); }
  [[nodiscard]] uint16_t bit16() const { return __builtin_bit_cast(uint16_t, value); }
};

} // namespace poplar
