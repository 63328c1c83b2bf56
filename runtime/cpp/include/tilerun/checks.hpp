// The functions that launch a vertex, and that the passes call from within it.
#pragma once

#include "runtime.hpp"
#include <setjmp.h>

namespace tilerun::running {

// More than a whole tile's memory, and less than a thread has.
constexpr size_t STACK_BYTES = size_t{1} << 20U;
constexpr unsigned CALLS_BETWEEN_POLLS = 4096;

struct Frame {
  Call *call;
  const char *stack_end;
  unsigned calls;
  jmp_buf way_out;
};

inline thread_local Frame *frame;

[[noreturn]] __attribute__((cold, noinline)) inline void fail(Outcome outcome) {
  frame->call->outcome = outcome;
  _longjmp(frame->way_out, 1);
}

[[noreturn]] __attribute__((cold, noinline)) inline void out_of_range(int64_t offset, Extent extent, Access access) {
  frame->call->offset = offset;
  frame->call->extent = extent;
  frame->call->access = access;
  fail(Outcome::OUT_OF_RANGE);
}

// What keeps a counted loop going. src/passes/rounds.rs has the same list.
enum class Relation : uint32_t { UNEQUAL, BELOW, AT_MOST, ABOVE, AT_LEAST };
// More rounds than any field has elements. It is odd, so that no multiple of it wraps around to zero.
constexpr uint64_t ENDLESS = 2'000'000'011;

} // namespace tilerun::running

// NOLINTBEGIN(misc-definitions-in-headers): one file includes this, and the passes need each function to be emitted.
extern "C" {

__attribute__((visibility("default"))) void tilerun_launch(bool (*compute)(void *, unsigned), void *vertex,
                                                           tilerun::Call *call) {
  using namespace tilerun;
  running::Frame own{call, static_cast<const char *>(__builtin_frame_address(0)) - running::STACK_BYTES, 0, {}};
  running::Frame *const volatile outer = running::frame;
  running::frame = &own;
  if (_setjmp(own.way_out) == 0 && !compute(vertex, call->worker)) {
    call->outcome = Outcome::RETURNED_FALSE;
  }
  running::frame = outer;
}

__attribute__((nothrow)) unsigned tilerun_worker() { return tilerun::running::frame->call->worker; }

__attribute__((always_inline)) void tilerun_check(const char *address, uint64_t bytes, const char *base,
                                                  tilerun::Extent extent, tilerun::Access access) {
  using namespace tilerun;
  const auto bits = static_cast<uint64_t>(extent);
  const uint64_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base);
  const bool is_barred = access == Access::WRITE && (bits & EXTENT_READ_ONLY) != 0;
  const uint64_t slack = access == Access::READ_VECTOR ? READ_AHEAD_BYTES : 0;
  const uint64_t room = is_barred ? 0 : (bits & EXTENT_BYTES) + slack;
  // With no branch in it, this is worked out once before a loop.
  const uint64_t starts = __builtin_elementwise_sub_sat(room + 1, bytes);
  if (__builtin_expect(static_cast<long>(offset >= starts), 0) != 0 && (bytes != 0 || access == Access::HAND_ON)) {
    running::out_of_range(static_cast<int64_t>(offset), extent, access);
  }
}

__attribute__((always_inline)) void tilerun_check_division(bool is_undefined) {
  if (is_undefined) {
    tilerun::running::fail(tilerun::Outcome::DIVISION);
  }
}

[[noreturn]] void tilerun_trap() { tilerun::running::fail(tilerun::Outcome::TRAP); }

[[noreturn]] void tilerun_assertion(const char *condition, const char *file, unsigned line) {
  tilerun::Call &call = *tilerun::running::frame->call;
  call.condition = condition;
  call.file = file;
  call.line = line;
  tilerun::running::fail(tilerun::Outcome::ASSERTION);
}

// The initialisers of a file's globals run outside any call, and have no frame.
__attribute__((noinline, cold)) void tilerun_poll() {
  using namespace tilerun;
  if (running::frame == nullptr) {
    return;
  }
  // A vertex that never ends would otherwise take what it printed with it.
  running::frame->call->show_output();
  if (running::frame->call->should_stop()) {
    running::fail(Outcome::STOPPED);
  }
}

// The number of a loop's last round, from what it compares with `bound` in its first two. All have so many `bits`.
__attribute__((always_inline)) uint64_t tilerun_last_round(uint64_t first, uint64_t second, uint64_t bound,
                                                           uint32_t bits, tilerun::running::Relation relation,
                                                           bool is_signed, bool has_second_round) {
  using tilerun::running::ENDLESS;
  using tilerun::running::Relation;
  if (!has_second_round) {
    return 0;
  }
  const uint64_t mask = ~uint64_t{0} >> (64 - bits);
  const bool descends = ((second - first) & mask) > mask / 2;
  const uint64_t stride = (descends ? first - second : second - first) & mask;
  const uint64_t distance = (descends ? first - bound : bound - first) & mask;
  while (stride == 0) { // NOLINT(bugprone-infinite-loop): like the loop itself, it ends only by an interruption.
    tilerun_poll();
  }
  if (relation == Relation::UNEQUAL) {
    return distance % stride == 0 ? distance / stride : ENDLESS;
  }
  // An unsigned counter that moves away from its bound ends the loop by wrapping around.
  if (descends != (relation >= Relation::ABOVE)) {
    return is_signed ? ENDLESS : (descends ? first : mask - first) / stride + 1;
  }
  const bool includes_bound = relation == Relation::AT_MOST || relation == Relation::AT_LEAST;
  return (includes_bound ? distance : distance - 1) / stride + 1;
}

__attribute__((always_inline)) void tilerun_next_round(uint32_t *rounds) {
  constexpr uint32_t ROUNDS_BETWEEN_POLLS = 1024;
  if (++*rounds % ROUNDS_BETWEEN_POLLS == 0) {
    tilerun_poll();
  }
}

__attribute__((noinline)) void tilerun_enter() {
  using namespace tilerun;
  if (running::frame == nullptr) {
    return;
  }
  if (static_cast<const char *>(__builtin_frame_address(0)) < running::frame->stack_end) {
    running::fail(Outcome::TOO_DEEP);
  }
  if (++running::frame->calls % running::CALLS_BETWEEN_POLLS == 0) {
    tilerun_poll();
  }
}

__attribute__((always_inline)) void tilerun_count(uint64_t instructions) {
  if (tilerun::running::frame != nullptr) {
    tilerun::running::frame->call->instructions += instructions;
  }
}

} // extern "C"
// NOLINTEND(misc-definitions-in-headers)
