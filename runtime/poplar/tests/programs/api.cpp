// Uses each part of the API, and checks its results. It prints the name of each part that passes.
#include <cmath>
#include <iostream>
#include <poplar/CycleCount.hpp>
#include <poplar/Engine.hpp>
#include <poplar/IPUModel.hpp>
#include <poplin/MatMul.hpp>
#include <popnn/Loss.hpp>
#include <popnn/NonLinearity.hpp>
#include <popops/AllTrue.hpp>
#include <popops/Cast.hpp>
#include <popops/DynamicSlice.hpp>
#include <popops/Zero.hpp>
#include <popsparse/MatMul.hpp>
#include <popsparse/SparsePartitioner.hpp>
#include <poputil/TileMapping.hpp>
#include <poputil/Util.hpp>
#include <poputil/VertexTemplates.hpp>

using namespace poplar;
using namespace poplar::program;
using Floats = std::vector<float>;

namespace {

void check(bool holds, int line) {
  if (!holds) {
    throw std::logic_error("the check on line " + std::to_string(line) + " failed");
  }
}

Device two_small_chips() {
  IPUModel model;
  model.numIPUs = 2;
  model.tilesPerIPU = 4;
  return model.createDevice();
}

// A graph, its one program, and what its tensors should hold at given points of that.
struct Trial {
  Device device = two_small_chips();
  Graph graph{device};
  Sequence steps;
  std::vector<std::pair<int, Floats>> expected;

  // Its elements are dealt to the tiles one at a time.
  Tensor given(const std::vector<std::size_t> &shape, const Floats &values, const Type &type = FLOAT) {
    Tensor tensor = graph.addVariable(type, shape);
    poputil::mapTensorLinearly(graph, tensor, 1, 1);
    graph.setInitialValue(tensor, values);
    return tensor;
  }

  void expect(const Tensor &tensor, const Floats &values, int line = __builtin_LINE()) {
    graph.createHostRead(std::to_string(expected.size()), popops::cast(graph, tensor, FLOAT, steps));
    expected.emplace_back(line, values);
  }

  void run(const std::function<void(Engine &)> &prepare = [](Engine &) {}) const {
    Engine engine(graph, steps);
    engine.load(device);
    prepare(engine);
    engine.run();
    for (std::size_t number = 0; number < expected.size(); ++number) {
      const Floats &wanted = expected[number].second;
      Floats found(wanted.size());
      engine.readTensor(std::to_string(number), found.data(), found.data() + found.size());
      const auto is_near = [](float a, float b) { return std::abs(a - b) <= 1e-3F * std::abs(b); };
      check(std::equal(found.begin(), found.end(), wanted.begin(), is_near), expected[number].first);
    }
  }
};

void views() {
  Trial trial;
  const Tensor x = trial.given({2, 3}, {1, 2, 3, 4, 5, 6});
  trial.expect(x.transpose().flatten().slice(1, 5), {4, 2, 5, 3});
  trial.expect(x.reverse(1).subSample(2, 1), {3, 1, 6, 4});
  trial.expect(concat(x.slice(2, 3, 1), x, 1), {3, 1, 2, 3, 6, 4, 5, 6});
  trial.expect(x[1].broadcast(2, 0), {4, 5, 6, 4, 5, 6});
  trial.expect(x.expand({1}).dimRoll(2).squeeze({2}), {1, 4, 2, 5, 3, 6});
  // The two sides overlap.
  trial.steps.add(Copy(x.flatten().slice(0, 5), x.flatten().slice(1, 6)));
  trial.expect(x, {1, 1, 2, 3, 4, 5});
  check(trial.graph.getTileMapping(trial.graph.clone(x.transpose()))[3] == std::vector<Interval>{{1, 2}}, __LINE__);
  trial.run();
}

void vertices() {
  Trial trial;
  Graph &graph = trial.graph;
  graph.addCodelets("vertices.cpp");
  const Tensor x = trial.given({2, 2}, {1, 2, 3, 4});
  const Tensor sums = trial.given({3}, {0, 0, 0});
  const ComputeSet summing = graph.addComputeSet("sums");
  const std::vector<Tensor> rows{x.transpose()[0], x.flatten(), concat(x[1], x[0].slice(0, 1))};
  const VertexRef adder = graph.addVertex(summing, poputil::templateVertex("RowSums", FLOAT),
                                          {{"rows", rows}, {"scale", 2}, {"sums", sums.reverse(0)}});
  graph.setInitialValue(adder["offset"], 0.5F);
  graph.setTileMapping(adder, 7);
  trial.steps.add(Execute(summing));
  trial.expect(sums, {16.5, 20.5, 8.5});

  // Two vertices of one tile share a tensor, and keep their members from call to call.
  const ComputeSet tallying = graph.addComputeSet("tallies");
  graph.setTileMapping(x, 5);
  for (const unsigned place : {0, 3}) {
    const VertexRef tally = graph.addVertex(tallying, "Tally", {{"entries", x.flatten()}});
    graph.setInitialValue(tally["place"], place);
    graph.setTileMapping(tally, 5);
  }
  trial.steps.add(Repeat(3, Execute(tallying)));
  trial.expect(x, {7, 2, 3, 10});
  trial.run();
}

void control() {
  Trial trial;
  Graph &graph = trial.graph;
  const Tensor n = trial.given({}, {1}, INT);
  Sequence test;
  const Tensor is_small = popops::lt(graph, n, 100, test);
  Sequence triple;
  popops::mulInPlace(graph, n, 3, triple);
  Sequence negate;
  popops::negInPlace(graph, n, negate);
  const Function function = graph.addFunction(triple);
  trial.steps.add(RepeatWhileTrue(test, is_small, Call(function)));
  trial.expect(n, {243});
  trial.steps.add(If(is_small, triple, negate));
  trial.expect(n, {-243});
  trial.steps.add(Switch(n, {{243, negate}, {-243, Repeat(2, Call(function))}}));
  trial.expect(n, {-2187});

  Sequence once = triple;
  Sequence thrice{Repeat(3, triple)};
  const Tensor short_time = cycleCount(graph, once, 0, SyncType::INTERNAL);
  const Tensor long_time = cycleCount(graph, thrice, 0, SyncType::INTERNAL);
  trial.steps.add(Sequence{once, thrice});
  trial.expect(popops::div(graph, long_time[0], short_time[0], trial.steps), {3});
  trial.run();
}

// Like calls share one plan, and temporaries share memory, but neither may spoil what the next round reads.
void loops() {
  Trial trial;
  Graph &graph = trial.graph;
  const Tensor x = graph.addVariable(FLOAT, {2});
  graph.setTileMapping(x, 0);
  graph.setInitialValue<float>(x, {1, 2});
  std::vector<Tensor> powers{x};
  Sequence round;
  for (int power = 0; power < 3; ++power) {
    powers.push_back(popops::mul(graph, powers.back(), x, trial.steps));
  }
  Tensor sum = x;
  for (const std::size_t power : {1, 2, 3, 0, 0, 0}) {
    sum = popops::add(graph, sum, powers[power], round);
  }
  round.add(Copy(sum, x));
  trial.steps.add(Repeat(2, round));
  trial.expect(x, {31, 172});
  trial.run();
}

// A tile holds three of these tensors, and not four.
void memory() {
  const std::size_t length = 50000;
  Trial trial;
  Graph &graph = trial.graph;
  const Tensor x = graph.addVariable(FLOAT, {3 * length});
  graph.setTileMapping(x, 0);
  graph.setInitialValue(x, Floats(3 * length, 2));
  popops::addInPlace(graph, x, 1, trial.steps);
  popops::scaledAddTo(graph, x.slice(0, length), x.slice(length, 2 * length), -2.0F, trial.steps);
  popnn::reluInPlace(graph, x, trial.steps);
  trial.expect(x.slice(length - 1, length + 1), {0, 3});

  const Tensor y = graph.addVariable(FLOAT, {length});
  graph.setTileMapping(y, 1);
  graph.setInitialValue(y, Floats(length, 2));
  Sequence round;
  round.add(Copy(popops::map(graph, popops::expr::Square(-(-popops::expr::Abs(popops::expr::_1))), {y}, round), y));
  trial.steps.add(Repeat(2, round));
  popops::negInPlace(graph, popops::map(graph, popops::expr::_1, {y}, trial.steps), trial.steps);
  trial.expect(y[0], {16});
  trial.run();
}

void streams() {
  Trial trial;
  Graph &graph = trial.graph;
  const Tensor x = trial.given({2}, {0, 0});
  const Tensor row = trial.given({1}, {0}, UNSIGNED_INT);
  const RemoteBuffer remote = graph.addRemoteBuffer("remote", FLOAT, 2, 3);
  Sequence round{Copy(graph.addHostToDeviceFIFO("in", FLOAT, 2), x), Copy(x, remote, row),
                 Copy(x.reverse(0), graph.addDeviceToHostFIFO("out", FLOAT, 2))};
  popops::addInPlace(graph, row, 1, round);
  trial.steps.add(Repeat(3, round));
  popops::subInPlace(graph, row, 2, trial.steps);
  trial.steps.add(Sequence{Copy(remote, x, row), PrintTensor("x", x)});
  trial.expect(x, {3, 4});

  Floats ring{1, 2, 3, 4};
  Floats received;
  std::ostringstream printed;
  trial.run([&](Engine &engine) {
    engine.setPrintTensorStream(printed);
    engine.connectStream("in", ring);
    engine.connectStreamToCallback(
        "out", [&](void *pair) { std::copy_n(static_cast<float *>(pair), 2, back_inserter(received)); });
  });
  check(received == Floats{2, 1, 4, 3, 2, 1}, __LINE__);
  check(printed.str() == "x: [3.0000000 4.0000000]\n", __LINE__);
}

void library_of_ops() {
  using namespace popops;
  using namespace popops::expr;
  Trial trial;
  Graph &graph = trial.graph;
  Sequence &steps = trial.steps;
  for (const Type &type : {FLOAT, HALF, INT, UNSIGNED_INT, SHORT, LONGLONG}) {
    const Tensor x = trial.given({2, 3}, {1, 2, 3, 4, 5, 6}, type);
    const Tensor two = trial.given({1}, {2}, UNSIGNED_INT);
    trial.expect(map(graph, Select(_1 * _2, Const(7), _1 > 2), {x, x[0]}, steps), {7, 7, 9, 4, 10, 18});
    trial.expect(reduce(graph, x, {1}, Operation::SQUARE_ADD, steps), {14, 77});
    trial.expect(reduce(graph, x.transpose(), {1}, Operation::MAX, steps), {4, 5, 6});
    trial.expect(allTrue(graph, gteq(graph, x, 1, steps), steps), {1});
    trial.expect(dynamicSlice(graph, x, two, {1}, {2}, steps), {3, 1, 6, 4});
    dynamicUpdate(graph, x, trial.given({2, 1}, {8, 9}, type), two, {1}, {1}, steps);
    scaledAddTo(graph, x[0], x[1], 2.0F, steps);
    zero(graph, x[1].slice(0, 1), steps);
    trial.expect(x, {9, 12, 26, 0, 5, 9});
  }
  trial.expect(sub(graph, trial.given({1}, {0}, UNSIGNED_INT), 1, steps), {4294967295.0F});
  const Tensor scores = trial.given({2, 2}, {0, std::log(3.0F), 5, -5});
  trial.expect(popnn::softmax(graph, scores[0], steps), {0.25, 0.75});
  trial.expect(popnn::argMax(graph, scores, steps), {1, 0});
  trial.run();
}

// Each result would be another if a step on the way to it were rounded, or took the wrong type.
void types_on_the_way() {
  using namespace popops;
  using namespace popops::expr;
  Trial trial;
  Graph &graph = trial.graph;
  Sequence &steps = trial.steps;
  const Tensor mask = trial.given({2}, {1, 0}, BOOL);
  const Tensor tens = trial.given({2}, {10, 10}, INT);
  const Tensor ones = trial.given({2}, {1, 1}, HALF);
  trial.expect(map(graph, Select(5, 7, _1) + _2, {mask, tens}, steps), {15, 17});
  trial.expect(map(graph, Select(0, 2.5F, _1), {mask}, steps), {0, 2.5});
  trial.expect(map(graph, Select(0.0F, -8.0F, _1) + _2, {mask, ones}, steps), {1, -7});
  trial.expect(map(graph, Const(1.0F) / Const(4.0F) * Cast(_1, FLOAT), {tens}, steps), {2.5, 2.5});
  trial.expect(map(graph, Cast(Const(0.5F), FLOAT) * Cast(_1, FLOAT), {tens}, steps), {5, 5});
  trial.expect(max(graph, trial.given({2}, {NAN, 3}), trial.given({2}, {1, NAN}), steps), {1, 3});

  const Tensor large = trial.given({2}, {60000, 60000}, HALF);
  trial.expect(reduce(graph, large, {0}, {Operation::ADD, false, trial.given({}, {0.25})}, steps), {30000});
  trial.expect(reduce(graph, mask.slice(0, 0), {0}, Operation::LOGICAL_AND, steps), {1});
  scaledAddTo(graph, ones[0], trial.given({}, {0.125}, HALF), trial.given({}, {65536}), steps);
  scaledAddTo(graph, ones[1], trial.given({}, {1e5}), 0.01F, steps);
  trial.expect(ones, {8192, 1001});

  const Tensor deltas = trial.given({2, 2}, {7, 7, 7, 7});
  const Tensor labels = cast(graph, trial.given({2}, {-1, 0}, INT), UNSIGNED_INT, steps);
  steps.add(popnn::calcLoss(graph, trial.given({2, 2}, {0.25, 0.75, 0.5, 0.5}), labels, trial.given({2}, {7, 7}),
                            deltas, popnn::CROSS_ENTROPY_LOSS));
  trial.expect(deltas, {0, 0, -0.5, 0.5});
  steps.add(Switch(labels[0], {{-1, Copy(tens[0], tens[1])}}, Abort("the case was missed")));
  trial.run();
}

void products() {
  namespace fixed = popsparse::static_;
  namespace changing = popsparse::dynamic;
  Trial trial;
  Graph graph = trial.graph.createVirtualGraph(4, 8);
  Sequence &steps = trial.steps;
  const Tensor x = trial.given({1, 3, 2}, {1, 2, 3, 4, 5, 6});
  trial.expect(poplin::matMul(graph, x[0].transpose(), x[0], steps), {35, 44, 44, 56});

  const popsparse::CSRMatrix<float> matrix(2, 3, {10, 20, 30}, {0, 2, 1}, {0, 2, 3});
  const auto sizes = fixed::MatMulParams::createForSparseDense(1, 2, 3, 2);
  const fixed::SparseTensor w = fixed::createSparseDenseMatMulLHS(graph, FLOAT, sizes, matrix);
  graph.setInitialValue(w.getNzValuesTensor(), matrix.nzValues);
  trial.expect(fixed::sparseDenseMatMul(graph, w, x, steps), {110, 140, 90, 120});

  const auto room = changing::MatMulParams::createWithNumNonZeroValues({}, 4, 1, 2, 3, 2);
  const changing::SparseTensor v = changing::createSparseDenseMatMulLHS(graph, FLOAT, room);
  const auto data = changing::Partitioner<float>(room, FLOAT, graph.getTarget()).createSparsityDataImpl(matrix);
  graph.setInitialValue(v.getNzValuesTensor(), data.nzValues);
  graph.setInitialValue(v.getMetaInfoTensor(), data.metaInfo);
  trial.expect(changing::sparseDenseMatMul(graph, v, x, steps), {110, 140, 90, 120});
  trial.run();
}

void expect_refusal(const std::string &mention, const std::function<void(Trial &)> &build,
                    int line = __builtin_LINE()) {
  std::string message;
  try {
    Trial trial;
    build(trial);
    trial.run();
  } catch (const poplar_error &error) {
    message = error.what();
  }
  check(message.find(mention) != std::string::npos, line);
}

void mistakes() {
  expect_refusal("`lost`",
                 [](Trial &trial) { trial.graph.createHostRead("x", trial.graph.addVariable(FLOAT, {2}, "lost")); });
  expect_refusal("`huge`", [](Trial &trial) {
    const Tensor huge = trial.graph.addVariable(FLOAT, {200000}, "huge");
    trial.graph.setTileMapping(huge, 1);
    trial.graph.createHostRead("x", huge);
  });
  expect_refusal("no tile 8", [](Trial &trial) { trial.graph.setTileMapping(trial.given({1}, {1}), 8); });
  expect_refusal("cannot copy", [](Trial &trial) {
    trial.steps.add(Copy(trial.given({1}, {1}), trial.given({2}, {1, 2})));
  });
  expect_refusal("not connected", [](Trial &trial) {
    trial.steps.add(Copy(trial.graph.addHostToDeviceFIFO("in", FLOAT, 1), trial.given({1}, {1})));
  });
  expect_refusal("a race", [](Trial &trial) {
    trial.graph.addCodelets("vertices.cpp");
    const ComputeSet set = trial.graph.addComputeSet();
    const Tensor shared = trial.given({1}, {0});
    for (const unsigned tile : {0, 1}) {
      trial.graph.setTileMapping(trial.graph.addVertex(set, "Tally", {{"entries", shared}}), tile);
    }
    trial.steps.add(Execute(set));
  });
  expect_refusal("enough", [](Trial &trial) { trial.steps.add(Abort("enough")); });
}

} // namespace

int main() try {
  const std::pair<const char *, void (*)()> parts[] = {
      {"views ", views},       {"vertices ", vertices},  {"control ", control},       {"loops ", loops},
      {"memory ", memory},     {"streams ", streams},    {"popops ", library_of_ops}, {"types ", types_on_the_way},
      {"products ", products}, {"mistakes\n", mistakes},
  };
  for (const auto &part : parts) {
    part.second();
    std::cout << part.first;
  }
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
