// What reports call a variable or a step.
#pragma once

#include <string>

namespace poplar {

class DebugContext {
  std::string path;

public:
  DebugContext() = default;
  DebugContext(const char *name) : path(name) {}
  DebugContext(std::string name) : path(std::move(name)) {}
  DebugContext(const DebugContext &outer, const std::string &name)
      : path(outer.path.empty() ? name : outer.path + "/" + name) {}

  const std::string &getPathName() const { return path; }
};

using DebugNameAndId = DebugContext;

} // namespace poplar
