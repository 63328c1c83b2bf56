// What every codelet file is compiled with, ahead of its first line.
#pragma once

#include "entry.hpp"
#include <cstring>
#ifdef __IPU__
#include "../ipu_vector_math"
#endif

// The chip's assembly cannot run here, and clang would refuse its registers even in a function that nothing calls. So
// each statement becomes a call, by which tilerun knows the vertices that need it.
extern "C" void tilerun_assembly();

// A statement without instructions only holds the optimiser back, and can be left out.
__attribute__((always_inline)) inline void tilerun_statement(const char *text) {
  const char after_quotes = text[__builtin_strspn(text, "\"\\ ")];
  if (after_quotes != ':' && after_quotes != '\0') {
    tilerun_assembly();
  }
}

// The C library names some of its functions with `__asm__`, which is about to change its meaning.
#ifdef __REDIRECT
#undef __REDIRECT
#undef __REDIRECT_NTH
#undef __REDIRECT_NTHNL
#define __REDIRECT(name, parameters, alias) name parameters __asm(#alias)
#define __REDIRECT_NTH(name, parameters, alias) name parameters __THROW __asm(#alias)
#define __REDIRECT_NTHNL(name, parameters, alias) name parameters __THROWNL __asm(#alias)
#endif

// In `asm volatile(...)` the first word stays a name, and the second macro supplies the call's brackets.
#define asm tilerun_statement
#define __asm__ tilerun_statement
#define tilerun_statement(...) tilerun_statement(#__VA_ARGS__)
#define volatile(...) (#__VA_ARGS__)
#define __volatile__(...) (#__VA_ARGS__)
