// A graph's programs, compiled.
#pragma once

#include "Graph.hpp"

namespace poplar {

using ProgressFunc = std::function<void(int, int)>;

class Executable {
  friend class Engine;

  std::unique_ptr<TrRunner, void (*)(TrRunner *)> runner{nullptr, tr_runner_free};
  // They hold the ports.
  std::vector<program::Program> programs;
  tilerun::Handles handles;
  Target target;
  OptionFlags options;

public:
  Executable() = default;

  Executable(const Graph &graph, ArrayRef<program::Program> all, OptionFlags flags)
      : programs(all.cloneTo()), handles(graph.handles()), target(graph.getTopLevelGraph().getTarget()),
        options(std::move(flags)) {
    std::vector<std::shared_ptr<TrAction>> joined;
    std::vector<const TrAction *> actions;
    for (const program::Program &program : programs) {
      joined.push_back(program.joined());
      actions.push_back(joined.back().get());
    }
    runner.reset(tilerun::checked(tr_compile(graph.get(), actions.data(), actions.size())));
  }

  void serialize(std::ostream &) const { tilerun::unsupported("saving an executable"); }
  static Executable deserialize(std::istream &) { tilerun::unsupported("loading an executable"); }
};

inline Executable compileGraph(const Graph &graph, ArrayRef<program::Program> programs, const OptionFlags &options = {},
                               const ProgressFunc &progress = {}, const DebugContext & = {}) {
  Executable compiled(graph, programs, options);
  if (progress) {
    progress(1, 1);
  }
  return compiled;
}

} // namespace poplar
