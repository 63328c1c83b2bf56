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
  if (isLogical && in.numElements() == 0) {
    const poplar::Tensor zeros =
        ops.apply("popops.reduce", {in}, R"("axis":)" + tilerun::json_list(dimensions), poplar::INT);
    return ops.as(eq(graph, zeros, params.op == Operation::LOGICAL_AND ? 0 : 1, sequence, context), type);
  }
  // Only the result is rounded to a half, and not its squares or its sum before the scale.
  const bool hasSteps = params.op == Operation::SQUARE_ADD || params.scale.valid();
  const poplar::Type working = hasSteps && type == poplar::HALF ? poplar::FLOAT : type;
  const bool isWidened = working == poplar::FLOAT || params.op == Operation::SQUARE_ADD;
  poplar::Tensor terms = ops.as(in, isLogical ? poplar::BOOL : isWidened ? working : in.elementType());
  if (params.op == Operation::SQUARE_ADD) {
    terms = square(graph, terms, sequence, context);
  }
  const std::string with = NAMES[static_cast<std::size_t>(params.op)];
  const std::string options = tilerun::WRAP + (R"(,"with":")" + with + R"(","axis":)") + tilerun::json_list(dimensions);
  poplar::Tensor result =
      dimensions.empty() ? ops.cast(terms, working) : ops.apply("popops.reduce", {terms}, options, working);
  if (params.scale.valid()) {
    result = mul(graph, result, ops.as(params.scale, working), sequence, context);
  }
  return ops.as(result, type);
}

inline poplar::Tensor reduce(poplar::Graph &graph, const poplar::Tensor &in, const std::vector<std::size_t> &dimensions,
                             const ReduceParams &params, TILERUN_TAIL) {
  return reduce(graph, in, in.elementType(), dimensions, params, sequence, context);
}

inline void reduceWithOutput(poplar::Graph &graph, const poplar::Tensor &in, const poplar::Tensor &out,
                             const std::vector<std::size_t> &dimensions, const ReduceParams &params, TILERUN_TAIL) {
  const bool isSum = params.op == Operation::ADD || params.op == Operation::SQUARE_ADD;
  tilerun::require(isSum || !params.update, "only a sum can update its output");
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
