// Runs an executable's programs.
#pragma once

#include "Executable.hpp"
#include "StreamCallback.hpp"
#include <exception>

namespace poplar {

class Engine {
  Executable executable;
  tilerun::Host host;
  bool isLoaded = false;
  // What a callback has thrown. It cannot pass through the library.
  std::exception_ptr thrown;

  TrRunner *runner() const {
    tilerun::require(executable.runner != nullptr, "an engine has no executable");
    return executable.runner.get();
  }

  template <typename Result, typename Work> static Result atPort(void *engine, std::size_t stream, Work work) noexcept {
    Engine &own = *static_cast<Engine *>(engine);
    try {
      return work(*reinterpret_cast<const tilerun::Port *>(stream), own.host); // NOLINT(performance-no-int-to-ptr)
    } catch (...) {
      own.thrown = std::current_exception();
      return Result();
    }
  }

  static void *room(void *engine, std::size_t stream, std::size_t bytes) {
    return atPort<void *>(engine, stream,
                          [bytes](const tilerun::Port &port, tilerun::Host &host) { return port.room(host, bytes); });
  }

  static bool finish(void *engine, std::size_t stream) {
    return atPort<bool>(engine, stream, [](const tilerun::Port &port, tilerun::Host &host) {
      port.finish(host);
      return true;
    });
  }

  static std::size_t bytesOf(const Tensor &tensor) { return tensor.numElements() * tensor.elementType().size(); }

  static std::size_t distance(const void *begin, const void *end) {
    return static_cast<const char *>(end) - static_cast<const char *>(begin);
  }

public:
  Engine(const Graph &graph, ArrayRef<program::Program> programs, const OptionFlags &options = {},
         const ProgressFunc &progress = {}, const DebugContext & = {})
      : Engine(compileGraph(graph, programs, options, progress)) {}
  Engine(const Graph &graph, const program::Program &program, const OptionFlags &options = {},
         const ProgressFunc &progress = {}, const DebugContext & = {})
      : Engine(compileGraph(graph, {program}, options, progress)) {}

  Engine(Executable &&compiled, const OptionFlags &options = {}) : executable(std::move(compiled)) {
    std::vector<const char *> texts;
    for (const OptionFlags *flags : {static_cast<const OptionFlags *>(&executable.options), &options}) {
      for (const OptionFlags::OptionFlag &flag : *flags) {
        texts.insert(texts.end(), {flag.first.c_str(), flag.second.c_str()});
      }
    }
    tilerun::checked(tr_set_options(runner(), texts.data(), texts.size() / 2));
  }

  void load(const Device &device) {
    const Target &given = device.getTarget();
    const bool fits = given.getNumIPUs() >= executable.target.getNumIPUs() &&
                      given.getTilesPerIPU() >= executable.target.getTilesPerIPU();
    tilerun::require(fits, "the device has fewer chips or tiles than the graph's target");
    isLoaded = true;
  }

  void run(unsigned program = 0, const std::string & = "") {
    tilerun::require(isLoaded, "an engine has to be loaded before it runs");
    const TrStreams streams{this, room, finish};
    const bool hasRun = tr_run(runner(), program, &streams);
    if (thrown) {
      bool ignored = false;
      tr_take_error(&ignored);
      const std::exception_ptr own = thrown;
      thrown = nullptr;
      std::rethrow_exception(own);
    }
    tilerun::checked(hasRun);
  }

  void loadAndRun(const Device &device, unsigned program = 0) {
    load(device);
    run(program);
  }

  // The buffer is a ring of whole transfers.
  void connectStream(const std::string &handle, void *begin, void *end) {
    const std::size_t bytes = tilerun::find_handle(executable.handles.streams, handle).bytes();
    if (bytes > 0 && (begin == nullptr || end <= begin || distance(begin, end) % bytes != 0)) {
      throw stream_connection_error("the buffer of the stream " + handle + " must hold a whole number of transfers");
    }
    tilerun::Connection &connection = host.connections[handle];
    connection.begin = connection.next = static_cast<char *>(begin);
    connection.end = static_cast<char *>(end);
    connection.callback = nullptr;
  }
  void connectStream(const std::string &handle, void *buffer) {
    connectStream(handle, buffer,
                  static_cast<char *>(buffer) + tilerun::find_handle(executable.handles.streams, handle).bytes());
  }
  template <typename T> void connectStream(const std::string &handle, std::vector<T> &buffer) {
    connectStream(handle, buffer.data(), buffer.data() + buffer.size());
  }
  void connectStreamToCallback(const std::string &handle, const StreamCallbackHandle &callback) {
    tilerun::find_handle(executable.handles.streams, handle);
    tilerun::require(static_cast<bool>(callback.get()), "a stream cannot be connected to an empty callback");
    host.connections[handle].callback = callback.get();
  }

  void readTensor(const std::string &handle, void *begin, void *end) {
    tilerun::checked(tr_read(runner(), tilerun::find_handle(executable.handles.readable, handle).get(), begin,
                             distance(begin, end)));
  }
  void readTensor(const std::string &handle, void *buffer) {
    readTensor(handle, buffer,
               static_cast<char *>(buffer) + bytesOf(tilerun::find_handle(executable.handles.readable, handle)));
  }
  void writeTensor(const std::string &handle, const void *begin, const void *end) {
    tilerun::checked(tr_write(runner(), tilerun::find_handle(executable.handles.writable, handle).get(), begin,
                              distance(begin, end)));
  }
  void writeTensor(const std::string &handle, const void *buffer) {
    writeTensor(handle, buffer,
                static_cast<const char *>(buffer) + bytesOf(tilerun::find_handle(executable.handles.writable, handle)));
  }

  void copyFromRemoteBuffer(const std::string &handle, void *to, std::size_t row, unsigned = 0) {
    const RemoteBuffer &buffer = tilerun::find_handle(executable.handles.remote_buffers, handle);
    std::memcpy(to, host.row(buffer, row), buffer.bytes());
  }
  void copyToRemoteBuffer(const void *from, const std::string &handle, std::size_t row, unsigned = 0) {
    const RemoteBuffer &buffer = tilerun::find_handle(executable.handles.remote_buffers, handle);
    std::memcpy(host.row(buffer, row), from, buffer.bytes());
  }

  void setPrintTensorStream(std::ostream &out) { host.printed = &out; }
  void enableExecutionProfiling() { tilerun::checked(tr_set_recording(runner(), true)); }
  void disableExecutionProfiling() { tilerun::checked(tr_set_recording(runner(), false)); }
  void resetExecutionProfile() { tilerun::checked(tr_forget_runs(runner())); }
  void printProfileSummary(std::ostream &out, const OptionFlags &options = {}) {
    out << tilerun::checked(tr_summary(runner(), options.valueOr("showExecutionSteps", "false") == "true"));
  }
};

} // namespace poplar
