// The chip's own types.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef _Float16 half;

#ifdef __IPU__
#include "tilerun/vectors.h"
#endif
