// Prints the cycles of one step of a program whose time on Mk2s has been published.
//   figures dot ROWS COLUMNS        a matrix times a vector, as parts of dot products
//   figures heat2|heat3|heart SIDE IPUS
#include <iostream>
#include <poplar/CycleCount.hpp>
#include <poplar/DeviceManager.hpp>
#include <poplar/Engine.hpp>

using namespace poplar;
using Sizes = std::vector<std::size_t>;

namespace {

Interval part(const Interval &whole, std::size_t index, std::size_t parts) {
  return {whole.begin() + whole.size() * index / parts, whole.begin() + whole.size() * (index + 1) / parts};
}

// The largest first.
Sizes prime_factors(std::size_t number) {
  Sizes factors;
  for (std::size_t factor = 2; number > 1; ++factor) {
    for (; number % factor == 0; number /= factor) {
      factors.insert(factors.begin(), factor);
    }
  }
  return factors;
}

// A range of each axis of a grid.
using Box = std::vector<Interval>;

// A box cut into so many along its first `axes`. Each prime factor goes to the axis whose parts are longest.
std::vector<Box> cut(const Box &box, std::size_t count, std::size_t axes) {
  Sizes parts(box.size(), 1);
  for (const std::size_t factor : prime_factors(count)) {
    std::size_t longest = 0;
    for (std::size_t axis = 1; axis < axes; ++axis) {
      longest = box[axis].size() / parts[axis] > box[longest].size() / parts[longest] ? axis : longest;
    }
    parts[longest] *= factor;
  }
  std::vector<Box> boxes{box};
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    std::vector<Box> finer;
    for (const Box &coarse : boxes) {
      for (std::size_t index = 0; index < parts[axis]; ++index) {
        finer.push_back(coarse);
        finer.back()[axis] = part(coarse[axis], index, parts[axis]);
      }
    }
    boxes = finer;
  }
  return boxes;
}

Tensor window(Tensor grid, const Box &box, std::size_t border = 0) {
  for (unsigned axis = 0; axis < box.size(); ++axis) {
    grid = grid.slice(box[axis].begin() - border, box[axis].end() + border, axis);
  }
  return grid;
}

// A tile also holds those of the grid's fixed cells that it borders on.
Box with_edges(Box box, std::size_t side) {
  for (Interval &range : box) {
    range = {range.begin() == 1 ? 0 : range.begin(), range.end() == side - 1 ? side : range.end()};
  }
  return box;
}

Tensor lines(const Tensor &box) { return box.flatten(0, box.rank() - 1); }

// The chips get slabs along the last axis, and a tile's workers get whole lines of its box.
ComputeSet stencil(Graph &graph, const std::string &name, std::size_t side) {
  const bool is_heart = name == "heart";
  const std::size_t axes = name == "heat3" ? 3 : 2;
  const Target &target = graph.getTarget();
  const Tensor in = graph.addVariable(FLOAT, Sizes(axes, side), "in");
  const Tensor out = graph.addVariable(FLOAT, in.shape(), "out");
  const Tensor recovery = graph.addVariable(FLOAT, is_heart ? in.shape() : Sizes(axes, 0), "recovery");
  const ComputeSet set = graph.addComputeSet(name);
  unsigned tile = 0;
  for (unsigned chip = 0; chip < target.getNumIPUs(); ++chip) {
    Box slab(axes, Interval(1, side - 1));
    slab.back() = part(slab.back(), chip, target.getNumIPUs());
    for (const Box &box : cut(slab, target.getTilesPerIPU(), axes)) {
      for (const Tensor &grid : {in, out, is_heart ? recovery : out}) {
        graph.setTileMapping(window(grid, with_edges(box, side)), tile);
      }
      for (const Box &share : cut(box, target.getNumWorkerContexts(), axes - 1)) {
        const VertexRef vertex =
            graph.addVertex(set, is_heart ? "Excite" : "Diffuse<" + std::to_string(axes) + ">",
                            {{"in", lines(window(in, share, 1))}, {"out", lines(window(out, share))}});
        is_heart ? graph.connect(vertex["recovery"], window(recovery, share))
                 : graph.setInitialValue(vertex["across"], share[1].size());
        graph.setTileMapping(vertex, tile);
      }
      ++tile;
    }
  }
  return set;
}

// Each row is cut into seven parts, and each tile gets some rows of one part.
ComputeSet dot_products(Graph &graph, std::size_t rows, std::size_t columns) {
  constexpr unsigned PARTS = 7;
  const unsigned bands = graph.getTarget().getNumTiles() / PARTS;
  const Tensor matrix = graph.addVariable(FLOAT, {rows, columns}, "matrix");
  const Tensor vector = graph.addVariable(FLOAT, {columns}, VariableMappingMethod::LINEAR, "vector");
  const Tensor sums = graph.addVariable(FLOAT, {rows, PARTS}, "sums");
  const ComputeSet set = graph.addComputeSet("dot");
  for (unsigned tile = 0; tile < bands * PARTS; ++tile) {
    const Interval band = part({0, rows}, tile / PARTS, bands);
    const Interval terms = part({0, columns}, tile % PARTS, PARTS);
    graph.setTileMapping(window(matrix, {band, terms}), tile);
    for (std::size_t row = band.begin(); row < band.end(); ++row) {
      const Tensor sum = sums[row][tile % PARTS];
      graph.setTileMapping(sum, tile);
      graph.setTileMapping(
          graph.addVertex(set, "Dot", {{"a", matrix[row].slice(terms)}, {"b", vector.slice(terms)}, {"sum", sum}}),
          tile);
    }
  }
  return set;
}

} // namespace

int main(int argc, char **argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::size_t size = std::stoul(arguments.at(1));
  const std::size_t last = std::stoul(arguments.at(2));
  const bool is_dot = arguments[0] == "dot";
  const Device device = DeviceManager().getDevices(TargetType::IPU, is_dot ? 1 : last).at(0);
  Graph graph(device);
  graph.addCodelets("codelets.cpp");
  program::Sequence step{
      program::Execute(is_dot ? dot_products(graph, size, last) : stencil(graph, arguments[0], size))};
  graph.createHostRead("cycles", cycleCount(graph, step, 0, SyncType::EXTERNAL));

  Engine engine(graph, step);
  engine.loadAndRun(device);
  uint64_t cycles = 0;
  engine.readTensor("cycles", &cycles, &cycles + 1);
  std::cout << cycles << '\n';
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
