// What a running vertex shares with tilerun. The passes add the calls of the `tilerun_` functions to its code.
// src/running.rs has the same structures.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace tilerun {

// The bytes that a pointer may reach, in the low bits. Above them are the field's number and whether it is read-only.
enum class Extent : uint64_t {};
constexpr uint64_t EXTENT_BYTES = (uint64_t{1} << 48U) - 1;
constexpr uint64_t EXTENT_READ_ONLY = uint64_t{1} << 63U;

enum class Access : uint32_t { READ, WRITE, READ_VECTOR, HAND_ON };
// Loops for the chip load a vector or two ahead of the one that they use.
constexpr int64_t READ_AHEAD_BYTES = 16;

enum class Outcome : uint32_t { DONE, RETURNED_FALSE, OUT_OF_RANGE, ASSERTION, TRAP, DIVISION, TOO_DEEP, STOPPED };

// One call of a vertex.
struct Call {
  bool (*should_stop)();
  void (*show_output)();
  uint32_t worker;
  Outcome outcome;
  uint64_t instructions;
  // For OUT_OF_RANGE.
  int64_t offset;
  Extent extent;
  Access access;
  // For ASSERTION.
  uint32_t line;
  const char *file;
  const char *condition;
};

// Runs as `count` instructions of a worker, whatever `work` takes here.
template <unsigned count, typename Work, typename... Arguments>
__attribute__((noinline, const)) auto instructions(Work work, Arguments... arguments) {
  return work(arguments...);
}

} // namespace tilerun

// Gives `base` back. Each access through the result is checked against the extent.
extern "C" __attribute__((const, nothrow)) void *tilerun_bounded(const void *base, tilerun::Extent extent);
extern "C" __attribute__((const, nothrow)) unsigned tilerun_worker();
