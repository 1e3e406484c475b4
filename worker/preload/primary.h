#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "worker/library/membership.h"
#include "worker/preload/stream_order.h"
#include "worker/runtime/cuda/pool.h"

namespace gpulane::preload {

// The device's primary context, and the pool that the driver is given whenever the program names
// that context. The program never sees the pool's handle. Thread-safe.
class Primary {
 public:
  explicit Primary(Membership& membership) : membership_(membership) {}

  // Makes the pool at the first use, which is before any library has looked at the context.
  CUcontext ToDriver(CUcontext context);
  CUcontext ToProgram(CUcontext context) const {
    return context != nullptr && context == pool_context_ ? handle_.load() : context;
  }

  // Null until the program has used it.
  CUcontext handle() const { return retained_ ? handle_.load() : nullptr; }
  CUcontext pool_context() const { return pool_context_; }
  // What to tell the program that the device has; 0 for the truth.
  uint32_t sms() const { return failed_ ? 0 : membership_.channel().pool_sms; }
  // Null unless the pool is current on this thread.
  StreamOrder* CurrentOrder();

  // Gives up everything, before the context is reset.
  void Release();

 private:
  void Open(CUcontext context);

  Membership& membership_;
  std::atomic<CUcontext> handle_ = nullptr;
  std::atomic<CUcontext> pool_context_ = nullptr;
  std::atomic<bool> retained_ = false;
  std::atomic<bool> failed_ = false;

  std::mutex mutex_;
  // Retained even with no pool, so that the program's last release cannot pull it from under us.
  std::optional<cuda::PrimaryContext> primary_;
  std::optional<cuda::Pool> pool_;
  std::optional<StreamOrder> order_;
};

}  // namespace gpulane::preload
