// Losses of a batch of rows, against the number of each row's right class.
#pragma once

#include "../popops/Encoding.hpp"
#include "../popops/Reduce.hpp"
#include <limits>

// The label of a row that cross entropy leaves out.
constexpr unsigned MASKED_LABEL_CODE = std::numeric_limits<unsigned>::max();

namespace popnn {

enum LossType { SUM_SQUARED_LOSS, CROSS_ENTROPY_LOSS };

inline poplar::Tensor argMax(poplar::Graph &graph, const poplar::Tensor &rows, TILERUN_TAIL) {
  return tilerun::Ops(graph, sequence, context).apply("popops.arg_max", {rows}, "", poplar::UNSIGNED_INT);
}

inline poplar::Tensor argMin(poplar::Graph &graph, const poplar::Tensor &rows, TILERUN_TAIL) {
  return tilerun::Ops(graph, sequence, context)
      .apply("popops.arg_max", {rows}, R"("least":true)", poplar::UNSIGNED_INT);
}

// Adds to `correct` the number of rows whose greatest output is the expected one.
inline poplar::program::Program calcAccuracy(poplar::Graph &graph, const poplar::Tensor &outputs,
                                             const poplar::Tensor &expected, const poplar::Tensor &correct,
                                             const poplar::DebugContext &context = {}) {
  poplar::program::Sequence sequence;
  tilerun::Ops ops(graph, sequence, context);
  const poplar::Tensor chosen = ops.as(argMax(graph, outputs, sequence, context), expected.elementType());
  const poplar::Tensor hits =
      ops.as(popops::eq(graph, chosen, expected.flatten(), sequence, context), correct.elementType());
  popops::reduceWithOutput(graph, hits, correct, {0}, {popops::Operation::ADD, true}, sequence, context);
  return std::move(sequence);
}

// `deltas` become the outputs less the one-hot labels. For cross entropy that is the gradient before the softmax.
inline poplar::program::Program calcLoss(poplar::Graph &graph, const poplar::Tensor &outputs,
                                         const poplar::Tensor &expected, const poplar::Tensor &loss,
                                         const poplar::Tensor &deltas, LossType type,
                                         const poplar::DebugContext &context = {}) {
  namespace expr = popops::expr;
  poplar::program::Sequence sequence;
  const poplar::Tensor labels = graph.addUnplaced(outputs.elementType(), outputs.shape(), {context, "labels"});
  popops::encodeOneHot(graph, expected, labels, sequence, context);

  const expr::PlaceHolder output(1);
  const expr::PlaceHolder label(2);
  // The least positive half, or float, keeps the logarithm finite.
  const float least = outputs.elementType() == poplar::HALF ? tr_half_to_float(1) : std::numeric_limits<float>::min();
  const expr::Expr term =
      type == SUM_SQUARED_LOSS ? expr::Expr(0.5F * expr::Square(output - label)) : -(label * expr::Log(output + least));
  const poplar::Tensor terms = popops::map(graph, term, {outputs, labels}, sequence, context);
  popops::reduceWithOutput(graph, terms, loss, {1}, popops::Operation::ADD, sequence, context);
  if (type == SUM_SQUARED_LOSS) {
    popops::subWithOutput(graph, outputs, labels, deltas, sequence, context);
  } else {
    const expr::Expr isMasked = expr::Cast(expr::PlaceHolder(3), poplar::UNSIGNED_INT) == MASKED_LABEL_CODE;
    const poplar::Tensor rows = expected.reshape({outputs.dim(0), 1});
    popops::mapWithOutput(graph, expr::Select(0, output - label, isMasked), {outputs, labels, rows}, deltas, sequence,
                          context);
  }
  return std::move(sequence);
}

inline poplar::program::Program calcLoss(poplar::Graph &graph, const poplar::Tensor &outputs,
                                         const poplar::Tensor &expected, const poplar::Tensor &loss,
                                         const poplar::Tensor &deltas, const poplar::Tensor &correct, LossType type,
                                         const poplar::DebugContext &context = {}) {
  return poplar::program::Sequence{calcAccuracy(graph, outputs, expected, correct, context),
                                   calcLoss(graph, outputs, expected, loss, deltas, type, context)};
}

} // namespace popnn
