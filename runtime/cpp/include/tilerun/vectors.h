// The chip's vector types.
#pragma once

#define TILERUN_VECTOR(name, lane, count) typedef lane name##count __attribute__((ext_vector_type(count)))
#define TILERUN_VECTORS(name, lane)                                                                                    \
  TILERUN_VECTOR(name, lane, 2);                                                                                       \
  TILERUN_VECTOR(name, lane, 4)

TILERUN_VECTORS(half, _Float16);
TILERUN_VECTOR(half, _Float16, 8);
TILERUN_VECTORS(float, float);
TILERUN_VECTORS(char, char);
TILERUN_VECTORS(uchar, unsigned char);
TILERUN_VECTORS(short, short);
TILERUN_VECTORS(ushort, unsigned short);
TILERUN_VECTORS(int, int);
TILERUN_VECTORS(uint, unsigned);
// The chip's `long` has 32 bits, and comparing vectors of floats gives these.
TILERUN_VECTORS(long, int);
TILERUN_VECTORS(ulong, unsigned);
TILERUN_VECTORS(longlong, long long);

#undef TILERUN_VECTORS
#undef TILERUN_VECTOR

// The count of a hardware loop.
typedef unsigned short rptsize_t;
