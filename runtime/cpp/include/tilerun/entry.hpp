// Describes a vertex's class in numbers, and calls it. src/vertex.rs reads the numbers.
#pragma once

#include "../poplar/Vertex.hpp"
#include "checks.hpp"

namespace tilerun {

// In the order of tilerun's `DType::ALL`.
enum Element { FLOAT, HALF, INT, SHORT, UINT, USHORT, INT8, UINT8, DOUBLE, INT64, BOOL, NO_ELEMENT };
enum Shape { STATE, NUMBER, SCALAR, VECTOR, ROWS, SCALARS, VALUES, UNSUPPORTED };
enum Direction { NEITHER, READS, WRITES, BOTH };

template <typename T> constexpr Element integer_element() {
  constexpr bool is_signed = std::is_signed_v<T>;
  switch (sizeof(T)) {
  case 1:
    return is_signed ? INT8 : UINT8;
  case 2:
    return is_signed ? SHORT : USHORT;
  case 4:
    return is_signed ? INT : UINT;
  default:
    return sizeof(T) == sizeof(int64_t) ? INT64 : NO_ELEMENT;
  }
}

template <typename T> constexpr Element element_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return BOOL;
  } else if constexpr (std::is_same_v<T, half>) {
    return HALF;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == sizeof(float) ? FLOAT : DOUBLE;
  } else if constexpr (std::is_enum_v<T>) {
    return element_of<std::underlying_type_t<T>>();
  } else if constexpr (std::is_integral_v<T>) {
    return integer_element<T>();
  } else if constexpr (lanes<T> > 1) {
    return element_of<Lane<T>>();
  } else {
    return NO_ELEMENT;
  }
}

template <Shape shape_, typename T, Direction direction_ = NEITHER, unsigned alignment_ = 1> struct Described {
  static constexpr long shape = shape_;
  static constexpr long element = element_of<std::remove_cv_t<T>>();
  static constexpr long element_bytes = sizeof(T);
  static constexpr long is_signed = std::is_signed_v<T>;
  static constexpr long direction = direction_;
  static constexpr long alignment = alignment_ > alignof(T) ? alignment_ : alignof(T);
};

template <typename T> constexpr bool is_number = element_of<T>() != NO_ELEMENT && lanes<T> == 1;

// The inside of an Input, an Output or an InOut.
template <typename T, Direction direction> struct Connected : Described<SCALAR, T, direction> {};
template <typename T, poplar::VectorLayout layout, unsigned alignment, bool interleaved, Direction direction>
struct Connected<poplar::Vector<T, layout, alignment, interleaved>, direction>
    : Described<VECTOR, T, direction, alignment> {};
template <typename T, poplar::VectorListLayout layout, unsigned alignment, bool interleaved, Direction direction>
struct Connected<poplar::VectorList<T, layout, alignment, interleaved>, direction>
    : Described<ROWS, T, direction, alignment> {};

template <typename T> struct Field : std::conditional_t<is_number<T>, Described<NUMBER, T>, Described<STATE, char>> {};
template <typename T> struct Field<poplar::Input<T>> : Connected<T, READS> {};
template <typename T> struct Field<poplar::Output<T>> : Connected<T, WRITES> {};
template <typename T> struct Field<poplar::InOut<T>> : Connected<T, BOTH> {};

template <typename Entry, bool has_values = element_of<Entry>() != NO_ELEMENT> struct List : Field<Entry> {
  static constexpr long shape = Field<Entry>::shape == VECTOR   ? ROWS
                                : Field<Entry>::shape == SCALAR ? SCALARS
                                                                : UNSUPPORTED;
};
template <typename Entry> struct List<Entry, true> : Described<VALUES, Entry, READS> {};
template <typename T, poplar::VectorLayout layout, unsigned alignment, bool interleaved>
struct Field<poplar::Vector<T, layout, alignment, interleaved>> : List<std::remove_cv_t<T>> {};

template <typename V> constexpr long kind_of() {
  return std::is_base_of_v<poplar::MultiVertex, V> ? 1 : std::is_base_of_v<poplar::SupervisorVertex, V> ? 2 : 0;
}

// PopLibs marks a vertex whose code for the chip is in an assembly file.
template <typename V, typename = void> constexpr bool is_external = false;
template <typename V> constexpr bool is_external<V, std::enable_if_t<V::isExternalCodelet>> = true;

template <typename V, typename = void> constexpr bool takes_worker = false;
template <typename V> constexpr bool takes_worker<V, std::void_t<decltype(std::declval<V &>().compute(0U))>> = true;

template <typename V, typename... Worker> bool compute_with(V &vertex, Worker... worker) {
  if constexpr (std::is_void_v<decltype(vertex.compute(worker...))>) {
    vertex.compute(worker...);
    return true;
  } else {
    return static_cast<bool>(vertex.compute(worker...));
  }
}

template <typename V> bool compute(V &vertex, unsigned worker) {
  if constexpr (takes_worker<V>) {
    return compute_with(vertex, worker);
  } else {
    return compute_with(vertex);
  }
}

} // namespace tilerun

#define TILERUN_CLASS(V) tilerun::kind_of<V>(), sizeof(V), alignof(V), tilerun::is_external<V>
#define TILERUN_FIELD_IS(V, name, what) tilerun::Field<std::remove_cv_t<decltype(V::name)>>::what
#define TILERUN_FIELD(V, name)                                                                                         \
  __builtin_offsetof(V, name), TILERUN_FIELD_IS(V, name, shape), TILERUN_FIELD_IS(V, name, element),                   \
      TILERUN_FIELD_IS(V, name, element_bytes), TILERUN_FIELD_IS(V, name, is_signed),                                  \
      TILERUN_FIELD_IS(V, name, direction), TILERUN_FIELD_IS(V, name, alignment)
