// The host's side of a running program. To the library, every kind of transfer is a stream, numbered by its port's
// address.
#pragma once

#include "../poplar/DataStream.hpp"
#include "../poplar/Tensor.hpp"
#include <functional>
#include <iomanip>
#include <iostream>
#include <map>

namespace tilerun {

// What a stream has been connected to: a ring of buffers, or a callback.
struct Connection {
  char *begin = nullptr;
  char *end = nullptr;
  char *next = nullptr;
  std::function<void(void *)> callback;
};

// All that one engine keeps for its ports.
struct Host {
  std::map<std::string, Connection> connections;
  // A remote buffer's rows take memory only once they are used.
  std::map<std::pair<std::string, std::size_t>, std::vector<char>> remote_rows;
  // The rows of the remote copy in hand.
  std::vector<std::size_t> offsets;
  std::ostream *printed = &std::cerr;
  std::vector<char> scratch;

  // It is never null, even for no bytes.
  char *scratch_for(std::size_t bytes) {
    scratch.resize(bytes + 1);
    return scratch.data();
  }

  char *row(const poplar::RemoteBuffer &buffer, std::size_t number) {
    if (number >= buffer.getRepeats()) {
      throw poplar::index_error("the remote buffer " + buffer.handle() + " has no row " + std::to_string(number));
    }
    std::vector<char> &bytes = remote_rows[{buffer.handle(), number}];
    bytes.resize(buffer.bytes() + 1);
    return bytes.data();
  }
};

struct Port {
  virtual ~Port() = default;
  // Where the next bytes come from, or go to.
  virtual char *room(Host &host, std::size_t bytes) const { return host.scratch_for(bytes); }
  // Called once they have been moved.
  virtual void finish(Host &host) const = 0;
};

class StreamPort final : public Port {
  poplar::DataStream stream;

  bool is_inward() const { return stream.type() == poplar::DataStreamType::HostToDeviceFIFO; }

  Connection &connection(Host &host) const {
    const auto found = host.connections.find(stream.handle());
    if (found == host.connections.end()) {
      throw poplar::stream_connection_error("the stream " + stream.handle() + " is not connected");
    }
    return found->second;
  }

public:
  explicit StreamPort(poplar::DataStream connected) : stream(std::move(connected)) {}

  char *room(Host &host, std::size_t bytes) const override {
    const Connection &ring = connection(host);
    if (!ring.callback && bytes > 0) {
      return ring.next;
    }
    char *scratch = host.scratch_for(bytes);
    if (ring.callback && is_inward()) {
      ring.callback(scratch);
    }
    return scratch;
  }

  void finish(Host &host) const override {
    Connection &ring = connection(host);
    if (!ring.callback) {
      ring.next += stream.bytes();
      ring.next = ring.next == ring.end ? ring.begin : ring.next;
    } else if (!is_inward()) {
      ring.callback(host.scratch.data());
    }
  }
};

// Takes the row numbers of the remote copy that follows.
class OffsetPort final : public Port {
  poplar::Type type;
  std::size_t count;

public:
  explicit OffsetPort(const poplar::Tensor &offsets) : type(offsets.elementType()), count(offsets.numElements()) {}

  void finish(Host &host) const override {
    host.offsets.clear();
    for (std::size_t index = 0; index < count; ++index) {
      host.offsets.push_back(decode_integer(type, &host.scratch[index * type.size()]));
    }
  }
};

class RemotePort final : public Port {
  poplar::RemoteBuffer buffer;
  bool is_inward;
  bool has_offsets;

  std::vector<std::size_t> rows(const Host &host) const {
    return has_offsets ? host.offsets : std::vector<std::size_t>{0};
  }

public:
  RemotePort(poplar::RemoteBuffer remote, bool inward, bool with_offsets)
      : buffer(std::move(remote)), is_inward(inward), has_offsets(with_offsets) {}

  char *room(Host &host, std::size_t bytes) const override {
    char *to = host.scratch_for(bytes);
    for (const std::size_t row : is_inward ? rows(host) : std::vector<std::size_t>()) {
      to = std::copy_n(host.row(buffer, row), buffer.bytes(), to);
    }
    return host.scratch.data();
  }

  void finish(Host &host) const override {
    const char *from = host.scratch.data();
    for (const std::size_t row : is_inward ? std::vector<std::size_t>() : rows(host)) {
      std::copy_n(from, buffer.bytes(), host.row(buffer, row));
      from += buffer.bytes();
    }
  }
};

class PrintPort final : public Port {
  std::string title;
  poplar::Type type;
  Shape shape;

  void print_element(std::ostream &out, const char *element) const {
    if (type == poplar::FLOAT) {
      out << load<float>(element);
    } else if (type == poplar::HALF) {
      out << tr_half_to_float(load<uint16_t>(element));
    } else if (type == poplar::UNSIGNED_LONGLONG) {
      out << load<uint64_t>(element);
    } else {
      out << decode_integer(type, element);
    }
  }

  // Each row is on a line of its own, indented by its depth.
  void print(std::ostream &out, const char *&next, std::size_t axis) const {
    if (axis == shape.size()) {
      print_element(out, next);
      next += type.size();
      return;
    }
    const bool is_row = axis + 1 == shape.size();
    out << '[';
    for (std::size_t index = 0; index < shape[axis]; ++index) {
      out << (is_row ? std::string(index > 0 ? 1 : 0, ' ') : '\n' + std::string(axis + 1, ' '));
      print(out, next, axis + 1);
    }
    out << (is_row ? "" : '\n' + std::string(axis, ' ')) << ']';
  }

public:
  PrintPort(std::string name, const poplar::Tensor &tensor)
      : title(std::move(name)), type(tensor.elementType()), shape(tensor.shape()) {}

  void finish(Host &host) const override {
    constexpr int DIGITS = 7;
    std::ostringstream text;
    text << std::fixed << std::setprecision(DIGITS) << title << (title.empty() ? "" : ": ");
    const char *next = host.scratch.data();
    print(text, next, 0);
    *host.printed << text.str() << '\n' << std::flush;
  }
};

} // namespace tilerun
