#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/mutex.h"
#include "worker/agent/clock/gpu_clock.h"
#include "worker/agent/mechanisms/mps/anchor.h"
#include "worker/agent/mechanisms/slices/linger.h"
#include "worker/agent/membership.h"
#include "worker/driver/device.h"

namespace gpulane {

// Lets this thread make calls that another thread's stream capture would otherwise forbid.
class RelaxedCapture {
 public:
  RelaxedCapture() { cuda::Api().cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cuda::Api().cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Whether what is put on the stream would go into a graph, or be refused.
inline bool Capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return cuda::Api().cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS ||
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// What gpulane keeps inside one of the program's contexts. Thread-safe.
class Context {
 public:
  // For the current context.
  Context(CUcontext handle, const Membership& membership);

  CUcontext handle() const { return handle_; }
  // Takes a reading of the GPU's clock if one is due.
  void TendClock(bool preempts);
  // Nothing unless the event has happened.
  std::optional<ClockMap::HostTime> TimeOf(CUevent event);
  // Null unless the worker has asked for one, and is under MPS.
  Anchor* anchor() { return anchor_ ? &*anchor_ : nullptr; }
  // Null unless the worker preempts.
  Linger* linger() { return linger_ ? &*linger_ : nullptr; }

  // Bulk: makes the stream wait until the gate is open to work of this length.
  CUresult WaitAtGate(CUstream stream, int64_t length_ns = INT64_MAX) const;

  // Bulk: the GPU's address for a word of the member's lane.
  CUdeviceptr OnGpu(const void* word, const Membership& membership) const {
    return lane_page_->address() + (static_cast<const char*>(word) -
                                    reinterpret_cast<const char*>(&membership.place().lane()));
  }

  // Lends an event, or null if none can be had. The context must be current.
  CUevent TakeEvent();
  void GiveBack(CUevent event);

 private:
  void MakeAnchor(const Membership& membership);

  const CUcontext handle_;
  Mutex clock_mutex_;
  cuda::GpuClock clock_ LOCKED_BY(clock_mutex_);
  int64_t timed_ns_ LOCKED_BY(clock_mutex_) = NowNs();
  std::optional<Anchor> anchor_;
  std::optional<Linger> linger_;
  // An address can be registered only once, so each context has a mapping of its own.
  abi::Mapping<abi::Lane> lane_;
  std::optional<cuda::RegisteredPage> lane_page_;

  Mutex mutex_;
  std::vector<cuda::Event> events_ LOCKED_BY(mutex_);
  std::vector<CUevent> spare_ LOCKED_BY(mutex_);
};

// The contexts in which the program has done work. Thread-safe.
class Contexts {
 public:
  // `on_new` is called for each context, before its first work.
  Contexts(Membership& membership, void (*on_new)()) : membership_(membership), on_new_(on_new) {}

  // Null if there is none, or it cannot be used.
  Context* Current();
  // The same if that was the first to be used, as in most programs; else null. It takes no lock.
  Context* CurrentIfFirst() const {
    CUcontext handle = cuda::CurrentContext();
    return handle != nullptr && handle == first_handle_ ? first_.load() : nullptr;
  }
  // The results last until Remove.
  Context* Find(CUcontext handle);
  std::vector<Context*> All();
  void Remove(const Context& context);

 private:
  // Makes it the first, if there is none.
  Context* Use(Context& context) REQUIRES(mutex_);

  std::atomic<CUcontext> first_handle_ = nullptr;
  std::atomic<Context*> first_ = nullptr;

  Membership& membership_;
  void (*const on_new_)();
  Mutex mutex_;
  std::vector<std::unique_ptr<Context>> contexts_ LOCKED_BY(mutex_);
  std::vector<CUcontext> unusable_ LOCKED_BY(mutex_);
};

// After cuInit: tells the worker which GPU this process has, and whether through MPS.
void CheckAttachment(Membership& membership);

}  // namespace gpulane
