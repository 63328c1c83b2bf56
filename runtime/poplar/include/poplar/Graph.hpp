// Variables, vertices and streams.
#pragma once

#include "Device.hpp"
#include "OptionFlags.hpp"
#include "Program.hpp"

// Programs have come to rely on Poplar's headers for these.
#include <cassert>
#include <cstring>
#include <fstream>
#include <functional>
#include <set>
#include <unordered_map>

namespace tilerun {

// What an engine knows by name.
struct Handles {
  std::map<std::string, poplar::DataStream> streams;
  std::map<std::string, poplar::RemoteBuffer> remote_buffers;
  std::map<std::string, poplar::Tensor> readable;
  std::map<std::string, poplar::Tensor> writable;
};

template <typename T> T add_handle(std::map<std::string, T> &handles, const std::string &name, const T &value) {
  if (!handles.emplace(name, value).second) {
    throw poplar::poplar_error("the handle " + name + " is in use already");
  }
  return value;
}

template <typename T> const T &find_handle(const std::map<std::string, T> &handles, const std::string &name) {
  const auto found = handles.find(name);
  if (found == handles.end()) {
    throw poplar::stream_connection_error("the graph has no such handle: " + name);
  }
  return found->second;
}

template <typename T>
using IfNumber = typename std::enable_if<std::is_arithmetic<T>::value || std::is_enum<T>::value>::type;

} // namespace tilerun

namespace poplar {

enum class CodeletFileType { Auto, CppSource, PreprocessedAsmSource, AsmSource, CSource, IrSource, Object };
enum class VariableMappingMethod { NONE, LINEAR };
enum class TensorCloneMethod { PRESERVE_ORDER_AND_ALIASES, CREATE_NEW_ORDER, PRESERVE_ORDER_UNLESS_ALIASES };
enum class SerializationFormat { Binary, JSON };

class Graph {
  struct Shared {
    std::shared_ptr<TrGraph> graph;
    Target target;
    tilerun::Handles handles;
  };

  // A virtual graph shares these with its parent, and has some of its tiles.
  std::shared_ptr<Shared> shared;
  Target target;
  std::size_t firstTile = 0;

  std::size_t tileOfDevice(unsigned tile) const {
    if (tile >= target.getNumTiles()) {
      throw poplar_error("there is no tile " + std::to_string(tile) + ": the graph has " +
                         std::to_string(target.getNumTiles()));
    }
    return firstTile + tile;
  }

  static std::string nameOf(const DebugContext &context) {
    return context.getPathName().empty() ? "unnamed" : context.getPathName();
  }

  template <typename T> void setValues(const FieldRef &field, const T *values, std::size_t count) {
    const std::size_t first = field.entry == SIZE_MAX ? 0 : field.entry;
    std::vector<double> reals;
    std::vector<int64_t> wholes;
    for (const T *value = values; value != values + count; ++value) {
      std::is_floating_point<T>::value ? reals.push_back(static_cast<double>(*value))
                                       : wholes.push_back(static_cast<int64_t>(*value));
    }
    tilerun::checked(tr_set_values(get(), field.vertex, field.name.c_str(), first,
                                   reals.empty() ? nullptr : reals.data(), wholes.data(), count));
  }

public:
  using TileToTensorMapping = std::vector<std::vector<Interval>>;

  // A field, and the tensor, the list of tensors or the number that it gets.
  struct ConnectionDesc {
    std::string field;
    std::function<void(Graph &, const FieldRef &)> connect;

    ConnectionDesc(std::string name, const Tensor &tensor) : field(std::move(name)), connect(to(tensor)) {}
    ConnectionDesc(std::string name, ArrayRef<Tensor> list) : field(std::move(name)), connect(to(list.cloneTo())) {}
    template <typename T, typename = tilerun::IfNumber<T>>
    ConnectionDesc(std::string name, T value) : field(std::move(name)), connect(to(value)) {}

  private:
    template <typename T> static std::function<void(Graph &, const FieldRef &)> to(const T &given) {
      return [given](Graph &graph, const FieldRef &own) { graph.connect(own, given); };
    }
  };

  Graph(const Target &machine)
      : shared(new Shared{{tilerun::checked(tr_graph_new(&machine.fields())), tr_graph_free}, machine, {}}),
        target(machine) {}
  Graph(const Device &device) : Graph(device.getTarget()) {}

  TrGraph *get() const { return shared->graph.get(); }
  const tilerun::Handles &handles() const { return shared->handles; }
  Interval tilesOfDevice() const { return {firstTile, firstTile + target.getNumTiles()}; }
  const Target &getTarget() const { return target; }
  unsigned getReplicationFactor() const { return 1; }

  Graph getTopLevelGraph() const {
    Graph top = *this;
    top.target = shared->target;
    top.firstTile = 0;
    return top;
  }

  // The tiles must be some of one chip's, or whole chips.
  Graph createVirtualGraph(unsigned lowerTile, unsigned upperTile) const {
    const unsigned perChip = target.getTilesPerIPU();
    tilerun::require(lowerTile < upperTile && upperTile <= target.getNumTiles(),
                     "a virtual graph needs some of its parent's tiles");
    const unsigned ipus = (upperTile - 1) / perChip - lowerTile / perChip + 1;
    tilerun::require(ipus == 1 || upperTile - lowerTile == ipus * perChip,
                     "a virtual graph on several chips needs all their tiles");
    Graph part = *this;
    part.target = target.createVirtualTarget(ipus, (upperTile - lowerTile) / ipus);
    part.firstTile = firstTile + lowerTile;
    return part;
  }

  bool addCodelets(const std::string &path, const std::string &flags = "") {
    return tilerun::checked(tr_add_codelets(get(), path.c_str(), flags.c_str()));
  }
  bool addCodelets(const std::string &path, CodeletFileType, const std::string &flags = "", const std::string & = "") {
    return addCodelets(path, flags);
  }
  void addCodelets(std::initializer_list<std::string> paths, const std::string &flags = "") {
    addCodelets(std::vector<std::string>(paths), flags);
  }
  void addCodelets(const std::vector<std::string> &paths, const std::string &flags = "") {
    for (const std::string &path : paths) {
      addCodelets(path, flags);
    }
  }

  Tensor addVariable(const Type &type, ArrayRef<std::size_t> shape, const DebugContext &context = {}) {
    return {tr_add_variable(get(), nameOf(context).c_str(), static_cast<std::size_t>(type.element()),
                            tilerun::sizes(shape), 0, 0),
            type};
  }
  Tensor addVariable(const Type &type, ArrayRef<std::size_t> shape, VariableMappingMethod method,
                     const DebugContext &context = {}) {
    return method == VariableMappingMethod::NONE ? addVariable(type, shape, context)
                                                 : addUnplaced(type, shape, context);
  }
  // It lies as the first function that reads it prefers, or else evenly on the graph's tiles.
  Tensor addUnplaced(const Type &type, ArrayRef<std::size_t> shape, const DebugContext &context = {}) {
    const auto element = static_cast<std::size_t>(type.element());
    return {tr_add_variable(get(), nameOf(context).c_str(), element, tilerun::sizes(shape), firstTile,
                            tilesOfDevice().end()),
            type};
  }

  template <typename T>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape, ArrayRef<T> values,
                     const DebugContext &context = {}) {
    const std::vector<char> bytes = tilerun::encode(type, values.data(), values.size());
    const auto element = static_cast<std::size_t>(type.element());
    return {tr_add_constant(get(), nameOf(context).c_str(), element, tilerun::sizes(shape), bytes.data(), bytes.size()),
            type};
  }
  template <typename T, typename Allocator>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape, const std::vector<T, Allocator> &values,
                     const DebugContext &context = {}) {
    return addConstant(type, shape, ArrayRef<T>(values.data(), values.size()), context);
  }
  template <typename T>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape, const T *values, const DebugContext &context = {}) {
    return addConstant(type, shape, ArrayRef<T>(values, tilerun::product(shape.cloneTo(), 0, shape.size())), context);
  }
  template <typename T, typename = tilerun::IfNumber<T>>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape, T value, const DebugContext &context = {}) {
    return addConstant(type, shape, ArrayRef<T>(&value, 1), context);
  }

  Tensor clone(const Type &type, const Tensor &like, const DebugContext &context = {}, TensorCloneMethod = {}) {
    if (tilerun::checked(tr_is_unplaced(get(), like.get()))) {
      return addUnplaced(type, like.shape(), context);
    }
    Tensor copy = addVariable(type, like.shape(), context);
    Graph top = getTopLevelGraph();
    top.setTileMapping(copy, top.getTileMapping(like, false));
    return copy;
  }
  Tensor clone(const Tensor &like, const DebugContext &context = {}, TensorCloneMethod = {}) {
    return clone(like.elementType(), like, context);
  }

  void setTileMapping(VertexRef vertex, unsigned tile) {
    tilerun::checked(tr_map_vertex(get(), vertex.getId(), tileOfDevice(tile)));
  }
  void setTileMapping(const Tensor &tensor, unsigned tile) {
    tilerun::checked(tr_map(get(), tensor.get(), tileOfDevice(tile)));
  }
  void setTileMapping(const Tensor &tensor, const TileToTensorMapping &mapping) {
    for (unsigned tile = 0; tile < mapping.size(); ++tile) {
      tilerun::Shape ends;
      for (const Interval &run : mapping[tile]) {
        ends.insert(ends.end(), {run.begin(), run.end()});
      }
      tilerun::checked(ends.empty() || tr_map_runs(get(), tensor.get(), tilerun::sizes(ends), tileOfDevice(tile)));
    }
  }

  TileToTensorMapping getTileMapping(const Tensor &tensor, bool requireComplete = true) const {
    TileToTensorMapping all(shared->target.getNumTiles());
    tilerun::checked(tr_mapping(get(), tensor.get(), &all, [](void *mapping, std::size_t tile, TrSizes ends) {
      for (const std::size_t *run = ends.first; run != ends.first + ends.count; run += 2) {
        (*static_cast<TileToTensorMapping *>(mapping))[tile].emplace_back(run[0], run[1]);
      }
    }));
    TileToTensorMapping own(target.getNumTiles());
    std::size_t mapped = 0;
    for (std::size_t tile = 0; tile < own.size(); ++tile) {
      own[tile].swap(all[firstTile + tile]);
      for (const Interval &run : own[tile]) {
        mapped += run.size();
      }
    }
    tilerun::require(!requireComplete || mapped == tensor.numElements(),
                     "some of a tensor is not mapped to this graph's tiles");
    return own;
  }

  ComputeSet addComputeSet(const DebugContext &context = {}) {
    return ComputeSet(tilerun::checked(tr_add_compute_set(get(), context.getPathName().c_str())));
  }

  VertexRef addVertex(ComputeSet set, const std::string &type, ArrayRef<ConnectionDesc> connections = {}) {
    const VertexRef vertex(tilerun::checked(tr_add_vertex(get(), set.getId(), type.c_str())));
    for (const ConnectionDesc &connection : connections) {
      connection.connect(*this, vertex[connection.field]);
    }
    return vertex;
  }

  void connect(const FieldRef &field, const Tensor &tensor) {
    tilerun::checked(tr_connect(get(), field.vertex, field.name.c_str(), field.entry, tensor.get()));
  }
  void connect(const FieldRef &field, ArrayRef<Tensor> tensors) {
    setFieldSize(field, tensors.size());
    for (std::size_t entry = 0; entry < tensors.size(); ++entry) {
      connect(field[entry], tensors[entry]);
    }
  }
  // Gives an input a constant of its own.
  template <typename T, typename = tilerun::IfNumber<T>> void connect(const FieldRef &field, T value) {
    setValues(field, &value, 1);
  }

  void setFieldSize(const FieldRef &field, std::size_t size) {
    tilerun::checked(tr_resize_field(get(), field.vertex, field.name.c_str(), size));
  }

  template <typename T, typename = tilerun::IfNumber<T>> void setInitialValue(const FieldRef &field, T value) {
    setValues(field, &value, 1);
  }
  template <typename T> void setInitialValue(const FieldRef &field, ArrayRef<T> values) {
    setValues(field, values.data(), values.size());
  }
  template <typename T> void setInitialValue(const FieldRef &field, const std::vector<T> &values) {
    setValues(field, values.data(), values.size());
  }
  template <typename T> void setInitialValue(const FieldRef &field, std::initializer_list<T> values) {
    setValues(field, values.begin(), values.size());
  }
  template <typename T> void setInitialValue(const Tensor &tensor, std::initializer_list<T> values) {
    setInitialValue(tensor, ArrayRef<T>(values));
  }
  template <typename T> void setInitialValue(const Tensor &tensor, ArrayRef<T> values) {
    const std::vector<char> bytes = tilerun::encode(tensor.elementType(), values.data(), values.size());
    tilerun::checked(tr_set_first_values(get(), tensor.get(), bytes.data(), bytes.size()));
  }
  template <typename T> void setInitialValue(const Tensor &tensor, const std::vector<T> &values) {
    setInitialValue(tensor, ArrayRef<T>(values));
  }
  template <typename T, typename = tilerun::IfNumber<T>> void setInitialValue(const Tensor &tensor, T value) {
    setInitialValue(tensor, ArrayRef<T>(&value, 1));
  }

  // Cycles are counted, whatever a program declares.
  void setPerfEstimate(VertexRef, uint64_t, uint64_t = 0) {}
  void setCycleEstimate(VertexRef, uint64_t) {}

  Function addFunction(const program::Program &body) { return {body}; }

  DataStream addHostToDeviceFIFO(const std::string &handle, const Type &type, std::size_t elements,
                                 ReplicatedStreamMode = ReplicatedStreamMode::REPLICATE, const OptionFlags & = {}) {
    return tilerun::add_handle(shared->handles.streams, handle,
                               DataStream(handle, type, elements, DataStreamType::HostToDeviceFIFO));
  }
  DataStream addDeviceToHostFIFO(const std::string &handle, const Type &type, std::size_t elements,
                                 const OptionFlags & = {}) {
    return tilerun::add_handle(shared->handles.streams, handle,
                               DataStream(handle, type, elements, DataStreamType::DeviceToHostFIFO));
  }
  RemoteBuffer addRemoteBuffer(const std::string &handle, const Type &type, std::size_t elements,
                               std::size_t repeats = 1, bool = false, bool = false) {
    return tilerun::add_handle(shared->handles.remote_buffers, handle, RemoteBuffer(handle, type, elements, repeats));
  }
  void createHostRead(const std::string &handle, const Tensor &tensor, bool = false) {
    tilerun::checked(tr_keep(get(), tensor.get()));
    tilerun::add_handle(shared->handles.readable, handle, tensor);
  }
  void createHostWrite(const std::string &handle, const Tensor &tensor, bool = false) {
    tilerun::checked(tr_keep(get(), tensor.get()));
    tilerun::add_handle(shared->handles.writable, handle, tensor);
  }

  // Either format gives tilerun's own JSON, which Graphcore's tools do not read.
  void serialize(std::ostream &out, SerializationFormat) const { out << tilerun::checked(tr_describe(get(), 0)); }
  void outputComputeGraph(std::ostream &out, ArrayRef<program::Program> = {}) const {
    out << tilerun::checked(tr_describe(get(), 1));
  }
  void outputVertexGraph(std::ostream &out, ArrayRef<program::Program> = {}) const {
    out << tilerun::checked(tr_describe(get(), 2));
  }
};

} // namespace poplar
