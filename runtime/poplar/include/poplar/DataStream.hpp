// A graph's streams, and its buffers in the host's memory.
#pragma once

#include "Type.hpp"
#include <string>

namespace poplar {

enum class ReplicatedStreamMode { REPLICATE, BROADCAST };
enum class DataStreamType { HostToDeviceFIFO, DeviceToHostFIFO };

class DataStream {
  std::string name;
  Type element;
  std::size_t count = 0;
  DataStreamType direction = DataStreamType::HostToDeviceFIFO;

public:
  DataStream() = default;
  DataStream(std::string handle, const Type &type, std::size_t elements, DataStreamType kind)
      : name(std::move(handle)), element(type), count(elements), direction(kind) {}

  std::string handle() const { return name; }
  Type elementType() const { return element; }
  std::size_t numElements() const { return count; }
  DataStreamType type() const { return direction; }
  std::size_t bytes() const { return count * element.size(); }
};

// `getRepeats()` rows of `numElements()` each.
class RemoteBuffer {
  std::string name;
  Type element;
  std::size_t count = 0;
  std::size_t rows = 0;

public:
  RemoteBuffer() = default;
  RemoteBuffer(std::string handle, const Type &type, std::size_t elements, std::size_t repeats)
      : name(std::move(handle)), element(type), count(elements), rows(repeats) {}

  std::string handle() const { return name; }
  Type elementType() const { return element; }
  std::size_t numElements() const { return count; }
  std::size_t getRepeats() const { return rows; }
  std::size_t bytes() const { return count * element.size(); }
};

} // namespace poplar
