// How PopLibs' functions call tilerun's ops.
#pragma once

#include "../poplar/Graph.hpp"
#include "../poputil/exceptions.hpp"

namespace tilerun {

template <typename Number> std::string json_number(Number number) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::setprecision(17) << number;
  return text.str();
}

inline std::string json_list(const Shape &numbers) {
  std::string text;
  for (const std::size_t number : numbers) {
    text += (text.empty() ? "" : ",") + std::to_string(number);
  }
  return "[" + text + "]";
}

inline TrArgument dense(const poplar::Tensor &tensor) { return {tensor.get(), nullptr, 0, 0, 0, {}, {}}; }

// Adds calls to one program.
class Ops {
  using Tensor = poplar::Tensor;
  using Type = poplar::Type;

  poplar::Graph &graph;
  poplar::program::Sequence &sequence;
  std::string name;

  // The ops compute in floats, halves, ints and long longs, so any other integer is widened first.
  static Type computed_in(const Type &type) {
    if (type == poplar::UNSIGNED_LONGLONG) {
      unsupported("arithmetic on unsigned long long");
    }
    const bool is_wide = type.element() == Element::UINT || type == poplar::LONGLONG;
    return type.isFloatingPoint() ? type : is_wide ? poplar::LONGLONG : poplar::INT;
  }

public:
  Ops(poplar::Graph &owner, poplar::program::Sequence &program, const poplar::DebugContext &context)
      : graph(owner), sequence(program), name(context.getPathName()) {}

  // `options` are the members of a JSON object. The result is converted to `type` if the op gives another.
  Tensor call(const std::string &op, const std::vector<TrArgument> &arguments, const std::string &options,
              const Type &type) {
    const poplar::Interval tiles = graph.tilesOfDevice();
    const std::string object = "{" + options + "}";
    TrTensor *made = nullptr;
    sequence.add(poplar::program::Program(tr_call(graph.get(), tiles.begin(), tiles.end(), name.c_str(), op.c_str(),
                                                  arguments.data(), arguments.size(), object.c_str(), &made)));
    const Tensor result(made, type);
    return tr_type(result.get()) == static_cast<std::size_t>(type.element()) ? result : cast(result, type);
  }

  // It always makes a new tensor.
  Tensor cast(const Tensor &tensor, const Type &type) {
    static const char *const NAMES[] = {"float", "half",  "int",    "short", "uint", "ushort",
                                        "int8",  "uint8", "double", "int64", "bool", "quarter"};
    const std::string dtype = NAMES[static_cast<std::size_t>(type.element())];
    const std::string overflow = type.isFloatingPoint() ? "infinity" : "wrap";
    return call("popops.cast", {dense(tensor)}, R"("dtype":")" + dtype + R"(","overflow":")" + overflow + '"', type);
  }

  Tensor as(const Tensor &tensor, const Type &type) {
    return tensor.elementType() == type ? tensor : cast(tensor, type);
  }

  // An op on numbers of any type.
  Tensor apply(const std::string &op, std::vector<Tensor> inputs, const std::string &options, const Type &type) {
    std::vector<TrArgument> arguments;
    for (Tensor &input : inputs) {
      input = as(input, computed_in(input.elementType()));
      arguments.push_back(dense(input));
    }
    return call(op, arguments, options, type);
  }

  // One whose result has its first input's type.
  Tensor apply(const std::string &op, const std::vector<Tensor> &inputs, const std::string &options = "") {
    return apply(op, inputs, options, inputs[0].elementType());
  }

  template <typename Number> Tensor constant(const Type &type, Number number) {
    Tensor value = graph.addConstant(type, {}, number, name);
    graph.setTileMapping(value, 0);
    return value;
  }

  // The numbers from `first` on.
  Tensor counting(const Type &type, std::size_t count, int64_t first = 0) {
    std::vector<int64_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), first);
    Tensor values = graph.addConstant(type, {count}, numbers, name);
    const poplar::Interval tiles = graph.tilesOfDevice();
    checked(tr_map_evenly(graph.get(), values.get(), tiles.begin(), tiles.end(), 1, 1));
    return values;
  }

  void assign(const Tensor &from, const Tensor &to) {
    sequence.add(poplar::program::Copy(as(from, to.elementType()), to));
  }

  // For the result of an element-wise op, which PopLibs would have written straight to `to`.
  void deliver(const Tensor &result, const Tensor &to) {
    sequence.add(poplar::program::Program(tr_deliver(as(result, to.elementType()).get(), to.get())));
  }
};

// Integers wrap around, as they do on the chip.
constexpr const char *WRAP = R"("overflow":"wrap")";

} // namespace tilerun
