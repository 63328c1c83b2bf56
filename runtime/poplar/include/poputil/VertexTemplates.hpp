// Writes the name of an instance of a vertex template.
#pragma once

#include "../poplar/Type.hpp"
#include <sstream>

namespace poputil {

template <typename... Arguments> std::string templateVertex(const std::string &name, const Arguments &...arguments) {
  std::ostringstream text;
  text << std::boolalpha << name;
  const char *before = "<";
  static_cast<void>(std::initializer_list<int>{(text << before << arguments, before = ",", 0)...});
  text << (sizeof...(arguments) > 0 ? ">" : "");
  return text.str();
}

} // namespace poputil
