// The types of a tensor's elements.
#pragma once

#include "exceptions.hpp"
#include <cstring>
#include <ostream>
#include <string>
#include <vector>

namespace tilerun {

// In the order of tilerun's `DType::ALL`.
enum class Element : unsigned { FLOAT, HALF, INT, SHORT, UINT, USHORT, INT8, UINT8, DOUBLE, INT64, BOOL, NONE };

} // namespace tilerun

namespace poplar {

class Type {
  const char *name = "float";
  tilerun::Element stored = tilerun::Element::FLOAT;
  std::size_t bytes = sizeof(float);

public:
  constexpr Type() = default;
  constexpr Type(const char *spelling, tilerun::Element element, std::size_t size)
      : name(spelling), stored(element), bytes(size) {}

  std::string toString() const { return name; }
  tilerun::Element element() const { return stored; }
  std::size_t size() const { return bytes; }
  bool isFloatingPoint() const { return stored == tilerun::Element::FLOAT || stored == tilerun::Element::HALF; }

  friend bool operator==(const Type &a, const Type &b) { return std::strcmp(a.name, b.name) == 0; }
  friend bool operator!=(const Type &a, const Type &b) { return !(a == b); }
  friend bool operator<(const Type &a, const Type &b) { return std::strcmp(a.name, b.name) < 0; }
  friend std::ostream &operator<<(std::ostream &out, const Type &type) { return out << type.name; }
};

constexpr Type BOOL{"bool", tilerun::Element::BOOL, 1};
constexpr Type CHAR{"char", tilerun::Element::INT8, 1};
constexpr Type SIGNED_CHAR{"signed char", tilerun::Element::INT8, 1};
constexpr Type UNSIGNED_CHAR{"unsigned char", tilerun::Element::UINT8, 1};
constexpr Type SHORT{"short", tilerun::Element::SHORT, 2};
constexpr Type UNSIGNED_SHORT{"unsigned short", tilerun::Element::USHORT, 2};
constexpr Type INT{"int", tilerun::Element::INT, 4};
constexpr Type UNSIGNED_INT{"unsigned int", tilerun::Element::UINT, 4};
constexpr Type LONG{"long", tilerun::Element::INT, 4};
constexpr Type UNSIGNED_LONG{"unsigned long", tilerun::Element::UINT, 4};
constexpr Type LONGLONG{"long long", tilerun::Element::INT64, 8};
constexpr Type UNSIGNED_LONGLONG{"unsigned long long", tilerun::Element::INT64, 8};
constexpr Type QUARTER{"quarter", tilerun::Element::NONE, 1};
constexpr Type HALF{"half", tilerun::Element::HALF, 2};
constexpr Type FLOAT{"float", tilerun::Element::FLOAT, 4};

template <typename T> struct equivalent_device_type;
#define TILERUN_EQUIVALENT(T, type)                                                                                    \
  template <> struct equivalent_device_type<T> {                                                                       \
    const Type value = type;                                                                                           \
  }
TILERUN_EQUIVALENT(bool, BOOL);
TILERUN_EQUIVALENT(char, CHAR);
TILERUN_EQUIVALENT(signed char, SIGNED_CHAR);
TILERUN_EQUIVALENT(unsigned char, UNSIGNED_CHAR);
TILERUN_EQUIVALENT(short, SHORT);
TILERUN_EQUIVALENT(unsigned short, UNSIGNED_SHORT);
TILERUN_EQUIVALENT(int, INT);
TILERUN_EQUIVALENT(unsigned, UNSIGNED_INT);
TILERUN_EQUIVALENT(long long, LONGLONG);
TILERUN_EQUIVALENT(unsigned long long, UNSIGNED_LONGLONG);
TILERUN_EQUIVALENT(float, FLOAT);
#undef TILERUN_EQUIVALENT

} // namespace poplar

namespace tilerun {

template <typename T> void store(char *to, T value) { std::memcpy(to, &value, sizeof value); }

template <typename T> T load(const char *from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// The bytes of some numbers as elements of `type`, converted as C++ converts them.
template <typename T> std::vector<char> encode(const poplar::Type &type, const T *numbers, std::size_t count) {
  std::vector<char> bytes(count * type.size());
  for (std::size_t index = 0; index < count; ++index) {
    char *to = &bytes[index * type.size()];
    if (type == poplar::FLOAT) {
      store(to, static_cast<float>(numbers[index]));
    } else if (type == poplar::HALF) {
      store(to, tr_float_to_half(static_cast<float>(numbers[index])));
    } else if (type == poplar::BOOL) {
      store(to, static_cast<bool>(numbers[index]));
    } else {
      // An integer's low bytes come first.
      const auto whole = static_cast<int64_t>(numbers[index]);
      std::memcpy(to, &whole, type.size());
    }
  }
  return bytes;
}

// One element of an integer type.
inline int64_t decode_integer(const poplar::Type &type, const char *from) {
  switch (type.element()) {
  case Element::INT8:
    return load<int8_t>(from);
  case Element::SHORT:
    return load<int16_t>(from);
  case Element::INT:
    return load<int32_t>(from);
  default:
    int64_t whole = 0;
    std::memcpy(&whole, from, type.size());
    return whole;
  }
}

} // namespace tilerun
