// The fields of a vertex. Whatever its layout on the chip, each is a pointer, a length and an extent here.
#pragma once

#include "../tilerun/runtime.hpp"
#include "QuarterFloat.hpp"
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace tilerun {

// src/fields.rs fills it in.
template <typename T> class Span {
  // A type of its own, so that the compiler knows that no store of an element changes it.
  enum class Length : unsigned {};

  T *first;
  Extent extent;
  Length length;

protected:
  [[nodiscard]] T *elements() const { return static_cast<T *>(tilerun_bounded(first, extent)); }
  [[nodiscard]] unsigned count() const { return static_cast<unsigned>(length); }
};

template <typename T> class Scalar : Span<T> {
public:
  using value_type = std::remove_const_t<T>;

  operator T &() const { return *this->elements(); }
  T &operator*() const { return *this->elements(); }
  T *operator->() const { return this->elements(); }
  // NOLINTBEGIN(misc-unconventional-assign-operator,cert-oop54-cpp): they set the element, as a reference would.
  T &operator=(const T &value) const { return **this = value; }
  T &operator=(const Scalar &other) const { return **this = *other; }
  // NOLINTEND(misc-unconventional-assign-operator,cert-oop54-cpp)
  [[nodiscard]] const quarter_metadata_type *getMetadata() const;
};

template <typename T> T &element_of(const Scalar<T> &field);

template <typename T>
constexpr bool IS_HALF_OR_VECTOR = std::is_same_v<T, _Float16> || !(std::is_scalar_v<T> || std::is_class_v<T> ||
                                                                    std::is_union_v<T> || std::is_array_v<T>);

// What an operand stands for: its element if it is a scalar field, and else itself.
template <typename Operand, typename = void> struct Meaning {
  using Type = std::remove_cv_t<Operand>;
  static constexpr bool IS_FIELD = false;
  static const Operand &of(const Operand &operand) { return operand; }
};
template <typename Field> struct Meaning<Field, std::void_t<decltype(element_of(std::declval<Field>()))>> {
  using Type = typename Field::value_type;
  static constexpr bool IS_FIELD = true;
  static auto &of(const Field &field) { return *field; }
};

// The built-in operators take a field by its conversion. But they cannot update one, nor take one beside a half or a
// vector.
// NOLINTBEGIN(misc-redundant-expression): the two types may be the same.
template <typename A, typename B>
constexpr bool LACKS_OPERATORS =
    (Meaning<A>::IS_FIELD || Meaning<B>::IS_FIELD) &&
    (IS_HALF_OR_VECTOR<typename Meaning<A>::Type> || IS_HALF_OR_VECTOR<typename Meaning<B>::Type>);
// NOLINTEND(misc-redundant-expression)

#define TILERUN_BINARY(symbol)                                                                                         \
  template <typename A, typename B, typename = std::enable_if_t<LACKS_OPERATORS<A, B>>>                                \
  auto operator symbol(const A &a, const B &b) {                                                                       \
    return Meaning<A>::of(a) symbol Meaning<B>::of(b);                                                                 \
  }
#define TILERUN_UPDATE(symbol)                                                                                         \
  template <typename T, typename B> T &operator symbol(const Scalar<T> &a, const B &b) {                               \
    return *a symbol Meaning<B>::of(b);                                                                                \
  }                                                                                                                    \
  template <typename A, typename B, typename = std::enable_if_t<!Meaning<A>::IS_FIELD && LACKS_OPERATORS<A, B>>>       \
  A &operator symbol(A &a, const B &b) {                                                                               \
    return a symbol Meaning<B>::of(b);                                                                                 \
  }
TILERUN_BINARY(+)
TILERUN_BINARY(-)
TILERUN_BINARY(*)
TILERUN_BINARY(/)
TILERUN_BINARY(==)
TILERUN_BINARY(!=)
TILERUN_BINARY(<)
TILERUN_BINARY(<=)
TILERUN_BINARY(>)
TILERUN_BINARY(>=)
TILERUN_UPDATE(+=)
TILERUN_UPDATE(-=)
TILERUN_UPDATE(*=)
TILERUN_UPDATE(/=)
TILERUN_UPDATE(%=)
TILERUN_UPDATE(&=)
TILERUN_UPDATE(|=)
TILERUN_UPDATE(^=)
TILERUN_UPDATE(<<=)
TILERUN_UPDATE(>>=)
#undef TILERUN_UPDATE
#undef TILERUN_BINARY

template <typename A, typename = std::enable_if_t<LACKS_OPERATORS<A, int>>> auto operator-(const A &a) { return -*a; }

// A connected vector is also a pointer to that vector.
template <typename V> class ConnectedVector : public V {
public:
  V &operator*() { return *this; }
  const V &operator*() const { return *this; }
  V *operator->() { return this; }
  const V *operator->() const { return this; }
};

} // namespace tilerun

namespace poplar {

enum class VectorLayout { SPAN, SHORT_SPAN, ONE_PTR, SCALED_PTR32, SCALED_PTR64, SCALED_PTR128, COMPACT_PTR };
enum class VectorListLayout { DELTAN, DELTANELEMENTS, COMPACT_DELTAN };

namespace layout {
using Vector = VectorLayout;
using VectorList = VectorListLayout;
} // namespace layout

template <typename T, VectorLayout layout = VectorLayout::SPAN, unsigned alignment = 1, bool interleaved = false>
class Vector : tilerun::Span<T> {
public:
  using value_type = T;
  using size_type = unsigned;
  using difference_type = std::ptrdiff_t;
  using reference = T &;
  using const_reference = const T &;
  using pointer = T *;
  using iterator = T *;
  using const_iterator = const T *;

  [[nodiscard]] unsigned size() const { return this->count(); }
  [[nodiscard]] bool empty() const { return size() == 0; }

  T &operator[](std::ptrdiff_t index) const { return this->elements()[index]; }
  [[nodiscard]] T &front() const { return *begin(); }
  [[nodiscard]] T &back() const { return *(end() - 1); }
  [[nodiscard]] T *data() const { return this->elements(); }
  [[nodiscard]] T *begin() const { return this->elements(); }
  [[nodiscard]] T *end() const { return this->elements() + size(); }
  [[nodiscard]] const T *cbegin() const { return begin(); }
  [[nodiscard]] const T *cend() const { return end(); }
  [[nodiscard]] const quarter_metadata_type *getMetadata() const;
};

template <typename T, VectorListLayout layout = VectorListLayout::DELTANELEMENTS, unsigned alignment = 1,
          bool interleaved = false>
class VectorList : public Vector<Vector<T, VectorLayout::SPAN, alignment, interleaved>> {};

// Writing to an input compiles if it is a vector, as it does for the chip, and is an error when it runs.
template <typename T> struct Input : tilerun::Scalar<const T> {};
template <typename T> struct Output : tilerun::Scalar<T> {
  using tilerun::Scalar<T>::operator=;
};
template <typename T> struct InOut : tilerun::Scalar<T> {
  using tilerun::Scalar<T>::operator=;
};

#define TILERUN_CONNECT(Direction, Kind)                                                                               \
  template <typename T, Kind##Layout layout, unsigned alignment, bool interleaved>                                     \
  struct Direction<Kind<T, layout, alignment, interleaved>>                                                            \
      : tilerun::ConnectedVector<Kind<T, layout, alignment, interleaved>> {}

TILERUN_CONNECT(Input, Vector);
TILERUN_CONNECT(Output, Vector);
TILERUN_CONNECT(InOut, Vector);
TILERUN_CONNECT(Input, VectorList);
TILERUN_CONNECT(Output, VectorList);
TILERUN_CONNECT(InOut, VectorList);

#undef TILERUN_CONNECT

// The rows of a list of inputs are constant.
template <typename T, VectorLayout row_layout, unsigned row_alignment, bool row_interleaved, VectorLayout layout,
          unsigned alignment, bool interleaved>
class Vector<Input<Vector<T, row_layout, row_alignment, row_interleaved>>, layout, alignment, interleaved>
    : public Vector<tilerun::ConnectedVector<Vector<const T, row_layout, row_alignment, row_interleaved>>> {};

} // namespace poplar
