// What every codelet file is compiled with, ahead of its first line.
#pragma once

#include "entry.hpp"

// The chip's assembly cannot run here, and clang would refuse its registers even in a function that nothing calls. So
// each statement becomes a call, by which tilerun knows the vertices that need it. In `asm volatile(...)` the first word
// stays a name, and the second macro supplies the call's brackets.
extern "C" void tilerun_assembly();
#define asm tilerun_assembly
#define tilerun_assembly(...) tilerun_assembly()
#define volatile(...) ()
