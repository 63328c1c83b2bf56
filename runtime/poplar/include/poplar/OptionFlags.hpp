// Options, as pairs of text.
#pragma once

#include "exceptions.hpp"
#include <initializer_list>
#include <map>
#include <string>

namespace poplar {

class OptionFlags {
  std::map<std::string, std::string> options;

public:
  using OptionFlag = std::pair<const std::string, std::string>;
  using initializer_list = std::initializer_list<OptionFlag>;
  using iterator = std::map<std::string, std::string>::const_iterator;

  OptionFlags() {} // NOLINT(modernize-use-equals-default): a constant needs one that is written out.
  OptionFlags(initializer_list flags) { set(flags); }

  void set(const std::string &key, const std::string &value) { options[key] = value; }
  void set(initializer_list flags) {
    for (const OptionFlag &flag : flags) {
      set(flag.first, flag.second);
    }
  }
  void clear() { options.clear(); }
  iterator begin() const { return options.begin(); }
  iterator end() const { return options.end(); }

  const std::string &at(const std::string &key) const {
    if (options.count(key) == 0) {
      throw invalid_option("there is no option " + key);
    }
    return options.at(key);
  }

  std::string valueOr(const std::string &key, const std::string &otherwise) const {
    return options.count(key) == 0 ? otherwise : at(key);
  }
};

} // namespace poplar
