// Every failure is a `poplar_error`.
#pragma once

#include "../tilerun/poplar.h"
#include <stdexcept>
#include <string>

namespace poplar {

struct poplar_error : std::runtime_error {
  std::string type = "poplar_error";
  explicit poplar_error(const std::string &message) : std::runtime_error(message) {}
};

#define TILERUN_ERROR(name)                                                                                            \
  struct name : poplar_error {                                                                                         \
    explicit name(const std::string &message) : poplar_error(message) { type = #name; }                                \
  }
TILERUN_ERROR(graph_memory_allocation_error);
TILERUN_ERROR(index_error);
TILERUN_ERROR(invalid_option);
TILERUN_ERROR(link_error);
TILERUN_ERROR(runtime_error);
TILERUN_ERROR(stream_connection_error);
#undef TILERUN_ERROR

} // namespace poplar

namespace tilerun {

// Throws if the call that gave `result` has failed.
template <typename T> T checked(T result) {
  bool does_not_fit = false;
  const char *cause = tr_take_error(&does_not_fit);
  if (cause == nullptr) {
    return result;
  }
  if (does_not_fit) {
    throw poplar::graph_memory_allocation_error(cause);
  }
  throw poplar::poplar_error(cause);
}

inline void require(bool holds, const char *cause) {
  if (!holds) {
    throw poplar::poplar_error(cause);
  }
}

[[noreturn]] inline void unsupported(const std::string &what) {
  throw poplar::poplar_error(what + " is not supported by tilerun");
}

} // namespace tilerun
