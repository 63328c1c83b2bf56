// What a graph's programs are made of.
#pragma once

#include "../tilerun/ports.hpp"
#include "DebugContext.hpp"
#include "GraphElements.hpp"

namespace poplar {
namespace program {

// Every program is a sequence of the library's actions.
class Program {
  struct Part {
    std::shared_ptr<TrAction> action;
    // The ports that it names by their addresses are kept alive through these.
    std::vector<Program> inner;
    std::shared_ptr<tilerun::Port> port;
  };

  std::vector<std::shared_ptr<const Part>> parts;

protected:
  void append(const Program &more) {
    if (!more.isEmpty()) {
      append(more.parts.size() == 1 ? more.parts[0] : std::make_shared<Part>(Part{more.joined(), {more}, nullptr}));
    }
  }

  void append(std::shared_ptr<const Part> part) { parts.push_back(std::move(part)); }

  void append(TrAction *action, std::vector<Program> inner = {}, std::shared_ptr<tilerun::Port> port = nullptr) {
    append(std::make_shared<Part>(Part{{tilerun::checked(action), tr_action_free}, std::move(inner), std::move(port)}));
  }

  void transfer(decltype(tr_send) direction, const std::shared_ptr<tilerun::Port> &port, const std::string &name,
                const Tensor &tensor) {
    append(direction(reinterpret_cast<std::size_t>(port.get()), name.c_str(), tensor.get()), {}, port);
  }

public:
  Program() = default;
  explicit Program(TrAction *action, const std::vector<Program> &inner = {}) { append(action, inner); }

  bool isEmpty() const { return parts.empty(); }

  std::shared_ptr<TrAction> joined() const {
    std::vector<const TrAction *> actions;
    actions.reserve(parts.size());
    for (const auto &part : parts) {
      actions.push_back(part->action.get());
    }
    return {tilerun::checked(tr_sequence(actions.data(), actions.size())), tr_action_free};
  }
};

class Sequence : public Program {
public:
  Sequence(const DebugContext & = {}) {}
  Sequence(std::initializer_list<Program> programs, const DebugContext & = {}) {
    for (const Program &program : programs) {
      add(program);
    }
  }
  template <typename... More, typename = decltype(std::initializer_list<Program>{std::declval<const More &>()...})>
  explicit Sequence(const Program &first, const More &...more)
      : Sequence(std::initializer_list<Program>{first, more...}) {}

  void add(const Program &program) { append(program); }
};

struct Execute : Program {
  explicit Execute(ComputeSet set, const DebugContext & = {}) : Program(tr_execute(set.getId())) {}
};

struct Repeat : Program {
  Repeat(unsigned count, const Program &body, const DebugContext & = {})
      : Program(tr_repeat(count, body.joined().get()), {body}) {}
};

struct RepeatWhileTrue : Program {
  RepeatWhileTrue(const Program &before, const Tensor &flag, const Program &body, const DebugContext & = {})
      : Program(tr_while(before.joined().get(), flag.get(), nullptr, body.joined().get()), {before, body}) {}
};

struct RepeatWhileFalse : Program {
  RepeatWhileFalse(const Program &before, const Tensor &flag, const Program &body, const DebugContext & = {}) {
    const int64_t zero = 0;
    append(tr_while(before.joined().get(), flag.get(), &zero, body.joined().get()), {before, body});
  }
};

struct If : Program {
  If(const Tensor &flag, const Program &taken, const Program &other, const DebugContext & = {})
      : Program(tr_branch(flag.get(), nullptr, taken.joined().get(), other.joined().get()), {taken, other}) {}
};

struct Abort : Program {
  explicit Abort(const std::string &message = "the program aborted") : Program(tr_fail(message.c_str())) {}
};

struct AbortOnCondition : If {
  explicit AbortOnCondition(const Tensor &flag, const std::string &message = "the program aborted")
      : If(flag, Abort(message), Sequence()) {}
};

class Switch : public Program {
  using Case = std::pair<int32_t, Program>;

  Tensor control;
  std::vector<Case> cases;
  Program otherwise;

  void rebuild() {
    Program chain = otherwise;
    for (auto entry = cases.rbegin(); entry != cases.rend(); ++entry) {
      const bool isUnsigned = control.elementType() == UNSIGNED_INT;
      const int64_t value = isUnsigned ? int64_t{static_cast<uint32_t>(entry->first)} : entry->first;
      chain = Program(tr_branch(control.get(), &value, entry->second.joined().get(), chain.joined().get()),
                      {entry->second, chain});
    }
    Program::operator=(chain);
  }

public:
  explicit Switch(Tensor number, const std::vector<Case> &known = {}, Program other = {}, const DebugContext & = {})
      : control(std::move(number)), cases(known), otherwise(std::move(other)) {
    rebuild();
  }

  static Switch switchWithBoundsError(const Tensor &number, const std::vector<Case> &known, const DebugContext & = {}) {
    return Switch(number, known, Abort("a switch has no case for its number"));
  }

  Switch &add(int32_t value, const Program &body) {
    cases.emplace_back(value, body);
    rebuild();
    return *this;
  }
};

class Copy : public Program {
  static void check(const Tensor &tensor, const Type &type, std::size_t count, const std::string &handle) {
    if (tensor.elementType().element() != type.element() || tensor.numElements() != count) {
      throw poplar_error(handle + " carries " + std::to_string(count) + " of " + type.toString() +
                         ", but the tensor is " + tensor.elementType().toString() + " " + tensor.shapeToString());
    }
  }

  void stream(const DataStream &fifo, const Tensor &tensor, DataStreamType direction) {
    check(tensor, fifo.elementType(), fifo.numElements(), fifo.handle());
    if (fifo.type() != direction) {
      throw poplar_error("the stream " + fifo.handle() + " goes the other way");
    }
    const bool is_inward = direction == DataStreamType::HostToDeviceFIFO;
    transfer(is_inward ? tr_receive : tr_send, std::make_shared<tilerun::StreamPort>(fifo), fifo.handle(), tensor);
  }

  void remote(const RemoteBuffer &buffer, const Tensor &tensor, const Tensor &offsets, bool is_inward) {
    check(tensor, buffer.elementType(), buffer.numElements() * (offsets.valid() ? offsets.numElements() : 1),
          buffer.handle());
    if (offsets.valid()) {
      tilerun::require(!offsets.elementType().isFloatingPoint(), "the offsets into a remote buffer must be integers");
      transfer(tr_send, std::make_shared<tilerun::OffsetPort>(offsets), buffer.handle() + " offsets", offsets);
    }
    const auto port = std::make_shared<tilerun::RemotePort>(buffer, is_inward, offsets.valid());
    transfer(is_inward ? tr_receive : tr_send, port, buffer.handle(), tensor);
  }

public:
  Copy(const Tensor &from, const Tensor &to, bool = false, const DebugContext & = {})
      : Program(tr_copy(from.get(), to.get())) {}
  Copy(const DataStream &from, const Tensor &to, bool = false, const DebugContext & = {}) {
    stream(from, to, DataStreamType::HostToDeviceFIFO);
  }
  Copy(const Tensor &from, const DataStream &to, bool = false, const DebugContext & = {}) {
    stream(to, from, DataStreamType::DeviceToHostFIFO);
  }
  Copy(const RemoteBuffer &from, const Tensor &to, const DebugContext & = {}) { remote(from, to, {}, true); }
  Copy(const Tensor &from, const RemoteBuffer &to, const DebugContext & = {}) { remote(to, from, {}, false); }
  Copy(const RemoteBuffer &from, const Tensor &to, const Tensor &offsets, const DebugContext & = {}) {
    remote(from, to, offsets, true);
  }
  Copy(const Tensor &from, const RemoteBuffer &to, const Tensor &offsets, const DebugContext & = {}) {
    remote(to, from, offsets, false);
  }
};

struct PrintTensor : Program {
  explicit PrintTensor(const Tensor &tensor, const DebugContext & = {}) : PrintTensor("", tensor) {}
  PrintTensor(const std::string &title, const Tensor &tensor, const DebugContext & = {}) {
    transfer(tr_send, std::make_shared<tilerun::PrintPort>(title, tensor), "print " + title, tensor);
  }
};

struct WriteUndef : Program {
  explicit WriteUndef(const Tensor &tensor, const DebugContext & = {}) : Program(tr_discard(tensor.get())) {}
};

// Every superstep already starts with a sync.
struct Sync : Program {
  explicit Sync(SyncType, const DebugContext & = {}) {}
};

// Reports list the steps within it, and not the block itself.
struct Block : Program {
  explicit Block(const Program &body, const DebugContext & = {}) : Program(body) {}
};

} // namespace program

struct Function {
  program::Program body;
};

namespace program {

struct Call : Program {
  explicit Call(const Function &function, const DebugContext & = {}) : Program(function.body) {}
};

} // namespace program
} // namespace poplar
