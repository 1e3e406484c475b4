#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <set>

#include "common/base/mutex.h"
#include "worker/agent/agent.h"
#include "worker/agent/mechanisms/pool.h"
#include "worker/preload/stream_order.h"

namespace gpulane::preload {

// The device's primary context, and the pool that the driver is given whenever the program names
// that context. The pool lives exactly as long as the context would bare, and the program never
// sees its handle. Thread-safe.
class Primary {
 public:
  explicit Primary(Agent& agent) : agent_(agent) {}

  // The program has retained the context. The first time, this makes the pool, which is before any
  // library has looked at the context.
  void Retained(CUcontext handle);
  // These two come before the driver's own calls. It refuses a reset while any green context
  // exists.
  // The first returns whether the context ends.
  bool Releasing();
  void Resetting();

  // The program's own green contexts, each of which retains the primary one.
  void AddGreen(CUgreenCtx green);
  void RemoveGreen(CUgreenCtx green);
  bool IsOwnGreen(CUcontext context);
  // The program has made a context, whose handle may once have been a pool's.
  void Created(CUcontext context);

  // Puts the present pool in place of the primary context, or of an earlier pool, on this thread.
  // Returns the pool's order if it is then current, or else null.
  StreamOrder* Settle();
  CUcontext ToDriver(CUcontext context) const;
  CUcontext ToProgram(CUcontext context);

  // Null until the program has retained it.
  CUcontext handle() const { return handle_; }
  // These are null while there is no pool.
  CUcontext pool_context() const { return pool_context_; }
  CUgreenCtx pool_green() const { return pool_context_ == nullptr ? nullptr : pool_->green(); }
  StreamOrder* order() { return pool_context_ == nullptr ? nullptr : &*order_; }
  bool PoolIsCurrent() const {
    return pool_context_ != nullptr && cuda::CurrentContext() == pool_context_;
  }

  // What to tell the program that the device has; 0 for the truth.
  uint32_t sms() const { return failed_ ? 0 : agent_.membership.channel().placement().pool.sms; }
  // The same as a resource, from which the program can make green contexts. That takes the pool.
  std::optional<CUdevResource> Resource();
  // Whether the context is active only for the sake of that.
  bool active_for_us() const { return active_for_us_; }

 private:
  void Open() REQUIRES(mutex_);
  void Close() REQUIRES(mutex_);

  Agent& agent_;
  std::atomic<CUcontext> handle_ = nullptr;
  std::atomic<CUcontext> pool_context_ = nullptr;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> active_for_us_ = false;
  std::atomic<bool> any_retired_ = false;

  Mutex mutex_;  // For the life cycle.
  uint64_t retains_ LOCKED_BY(mutex_) = 0;
  std::optional<cuda::PrimaryContext> primary_ LOCKED_BY(mutex_);
  std::optional<cuda::Pool> pool_;  // These two are published by `pool_context_`.
  std::optional<StreamOrder> order_;

  Mutex handles_mutex_;  // Never held over a call.
  std::map<CUgreenCtx, CUcontext> greens_ LOCKED_BY(handles_mutex_);
  std::set<CUcontext> retired_
      LOCKED_BY(handles_mutex_);  // Earlier pools, which other threads may still have current.
};

}  // namespace gpulane::preload
