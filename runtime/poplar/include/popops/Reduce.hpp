// Reductions over some dimensions.
#pragma once

#include "ElementWise.hpp"

namespace popops {

enum class Operation { ADD, MUL, MIN, MAX, LOGICAL_AND, LOGICAL_OR, SQUARE_ADD };

struct ReduceParams {
  Operation op = Operation::ADD;
  // Whether the result is added to the output.
  bool update = false;
  poplar::Tensor scale;

  ReduceParams() = default;
  ReduceParams(Operation operation, bool adds = false, poplar::Tensor factor = {})
      : op(operation), update(adds), scale(std::move(factor)) {}
};

inline poplar::Tensor reduce(poplar::Graph &graph, const poplar::Tensor &in, const poplar::Type &type,
                             const std::vector<std::size_t> &dimensions, const ReduceParams &params, TILERUN_TAIL) {
  static const char *const NAMES[] = {"sum", "product", "min", "max", "min", "max", "sum"};
  tilerun::Ops ops(graph, sequence, context);
  const bool isLogical = params.op == Operation::LOGICAL_AND || params.op == Operation::LOGICAL_OR;
  const bool isWidened =
      type == poplar::FLOAT || (in.elementType() == poplar::HALF && params.op == Operation::SQUARE_ADD);
  poplar::Tensor terms = ops.as(in, isLogical ? poplar::BOOL : isWidened ? poplar::FLOAT : in.elementType());
  if (params.op == Operation::SQUARE_ADD) {
    terms = square(graph, terms, sequence, context);
  }
  const std::string with = NAMES[static_cast<std::size_t>(params.op)];
  const std::string options = tilerun::WRAP + (R"(,"with":")" + with + R"(","axis":)") + tilerun::json_list(dimensions);
  const poplar::Tensor result =
      dimensions.empty() ? ops.cast(terms, type) : ops.apply("popops.reduce", {terms}, options, type);
  return params.scale.valid() ? mul(graph, result, ops.as(params.scale, type), sequence, context) : result;
}

inline poplar::Tensor reduce(poplar::Graph &graph, const poplar::Tensor &in, const std::vector<std::size_t> &dimensions,
                             const ReduceParams &params, TILERUN_TAIL) {
  return reduce(graph, in, in.elementType(), dimensions, params, sequence, context);
}

inline void reduceWithOutput(poplar::Graph &graph, const poplar::Tensor &in, const poplar::Tensor &out,
                             const std::vector<std::size_t> &dimensions, const ReduceParams &params, TILERUN_TAIL) {
  const poplar::Tensor result =
      reduce(graph, in, out.elementType(), dimensions, params, sequence, context).reshape(out.shape());
  params.update ? addInPlace(graph, out, result, sequence, context) : sequence.add(poplar::program::Copy(result, out));
}

// The reduction is done when the last of `sets` is executed. One is added if there is none.
inline void reduceWithOutput(poplar::Graph &graph, const poplar::Tensor &in, const poplar::Tensor &out,
                             const std::vector<std::size_t> &dimensions, const ReduceParams &params,
                             std::vector<poplar::ComputeSet> &sets, const poplar::DebugContext &context = {},
                             const poplar::OptionFlags & = {}) {
  poplar::program::Sequence sequence;
  reduceWithOutput(graph, in, out, dimensions, params, sequence, context);
  if (sets.empty()) {
    sets.push_back(graph.addComputeSet(context));
  }
  tilerun::checked(tr_add_sequel(graph.get(), sets.back().getId(), sequence.joined().get()));
}

} // namespace popops
