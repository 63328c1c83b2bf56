// A Poplar program that blurs one bright pixel: it smooths the rows, transposes the image, and does so again.
//   make && ./main [IPUS]
#include <iostream>
#include <poplar/CycleCount.hpp>
#include <poplar/DeviceManager.hpp>
#include <poplar/Engine.hpp>
#include <popops/Reduce.hpp>
#include <popops/codelets.hpp>
#include <string>
#include <vector>

using namespace poplar;

constexpr std::size_t SIDE = 2944;
constexpr unsigned ROUNDS = 10;

int main(int argc, char **argv) try {
  const unsigned ipus = argc > 1 ? std::stoi(argv[1]) : 1;
  const Device device = DeviceManager::createDeviceManager().getDevices(TargetType::IPU, ipus).at(0);
  Graph graph(device.getTarget());
  graph.addCodelets("smooth.gp");
  popops::addCodelets(graph);

  const Tensor image = graph.addVariable(FLOAT, {SIDE, SIDE}, "image");
  const Tensor smoothed = graph.addVariable(FLOAT, {SIDE, SIDE}, "smoothed");
  const ComputeSet smooth = graph.addComputeSet("smooth");
  const unsigned tiles = graph.getTarget().getNumTiles();
  for (unsigned tile = 0; tile < tiles; ++tile) {
    const Interval rows(SIDE * tile / tiles, SIDE * (tile + 1) / tiles);
    graph.setTileMapping(image.slice(rows), tile);
    graph.setTileMapping(smoothed.slice(rows), tile);
    const VertexRef vertex =
        graph.addVertex(smooth, "Smooth", {{"in", image.slice(rows)}, {"out", smoothed.slice(rows)}});
    graph.setInitialValue(vertex["rate"], 0.5F);
    graph.setTileMapping(vertex, tile);
  }
  graph.setInitialValue(image[SIDE / 2][SIDE / 2], 1.0F);

  const program::Sequence round{program::Execute(smooth), program::Copy(smoothed.transpose(), image)};
  program::Sequence blur{program::Repeat(ROUNDS, round)};
  graph.createHostRead("cycles", cycleCount(graph, blur, 0, SyncType::EXTERNAL));
  graph.createHostRead("sum", popops::reduce(graph, image, {0, 1}, popops::Operation::ADD, blur, "sum"));

  Engine engine(graph, blur);
  engine.loadAndRun(device);
  uint64_t cycles = 0;
  float sum = 0;
  engine.readTensor("cycles", &cycles, &cycles + 1);
  engine.readTensor("sum", &sum, &sum + 1);
  std::cout << "The pixels still add up to " << sum << ", after " << cycles << " cycles.\n";
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
