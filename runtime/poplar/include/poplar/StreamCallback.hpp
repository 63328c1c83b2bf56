// The host's end of a stream, as code.
#pragma once

#include <functional>
#include <memory>
#include <utility>

namespace poplar {

// Nothing is fetched ahead of its use here, so `prefetch` is never called.
class StreamCallback {
public:
  enum class Result { Success, NotAvailable };

  virtual ~StreamCallback() = default;
  virtual Result prefetch(void *elements) = 0;
  virtual void fetch(void *elements) = 0;
  virtual void complete() = 0;
  virtual void invalidatePrefetched() {}
};

class StreamCallbackHandle {
  std::function<void(void *)> action;

public:
  StreamCallbackHandle() = default;

  template <typename Callback> StreamCallbackHandle(std::unique_ptr<Callback> callback) {
    const std::shared_ptr<StreamCallback> shared = std::move(callback);
    action = [shared](void *elements) {
      shared->fetch(elements);
      shared->complete();
    };
  }

  template <typename Function, typename = decltype(std::declval<Function &>()(static_cast<void *>(nullptr)))>
  StreamCallbackHandle(Function function) {
    const auto shared = std::make_shared<Function>(std::move(function));
    action = [shared](void *elements) { (*shared)(elements); };
  }

  const std::function<void(void *)> &get() const { return action; }
};

} // namespace poplar
