#pragma once

#include <atomic>
#include <optional>

#include "common/abi/clock.h"
#include "common/base/mutex.h"
#include "worker/agent/marked_jobs.h"

namespace gpulane {

// gpulane inside a user's process, on one of its worker's GPUs. It is made at first use, never
// destroyed, and made afresh in the child of a fork. Once there is work, a thread of its own sees
// to what the program does not wait for.
class Agent {
 public:
  // What the preload library adds to that thread's rounds.
  class Watcher {
   public:
    virtual ~Watcher() = default;
    struct Seen {
      bool busy = false;
      bool progress = false;
      bool large = false;  // Whether that work may keep another worker's waiting.
      // Whether the program sees its work end, so that a look would only disturb it.
      bool steady = false;
    };
    virtual Seen Tend() = 0;
    // Bulk: the part of that which takes no lock and makes no call of the driver's. Returns whether
    // any work is in flight.
    virtual bool TendGate(int64_t now_ns) = 0;
    // Whether a launch is on its way into the driver.
    virtual bool Launching() = 0;
    // Whether all work has been seen to end. It makes no call of the driver's.
    virtual bool Idle() = 0;
    // The context is idle, and about to be destroyed.
    virtual void Forget(const Context& context) = 0;
    virtual void Forget(CUstream stream) = 0;
  };

  // That of the GPU of this thread's context, or else the first.
  static Agent& Get() {
    Agent* only = only_.load(std::memory_order_acquire);
    return only != nullptr ? *only : OfContext();
  }
  static Agent& Of(uint32_t part);
  static Agent& OfDevice(CUdevice device);
  // Null unless it has been made.
  static Agent* IfMade(uint32_t part);
  // Null until it has work. Async-signal-safe.
  static Agent* IfWorking(uint32_t part = 0);

  Membership membership;
  Contexts contexts;
  Hold hold{membership.channel(), membership.self(), membership.place().gate};
  Jobs jobs{membership, contexts, hold};
  // The driver's number for its GPU.
  std::atomic<CUdevice> device = 0;

  bool has_siblings() const { return membership.channel().gpu_count > 1; }

  // Before the first piece of work; cheap after that.
  void BeginWork() {
    if (!working_.load(std::memory_order_acquire)) StartThread();
  }
  void SetWatcher(Watcher* watcher) { watcher_ = watcher; }
  // Keeps the thread out of the driver for as long as the result lives.
  [[nodiscard]] std::unique_lock<Mutex> Pause() { return std::unique_lock<Mutex>(round_); }
  // Waits for a context's work, and gives up all that gpulane has in it.
  void Forget(CUcontext handle);
  // The stream is about to be destroyed.
  void ForgetStream(CUstream stream) {
    const MutexLock lock(round_);
    if (Watcher* watcher = watcher_) watcher->Forget(stream);
  }

  enum class Ending {
    kNone,
    kExit,   // Exit handlers are still to run, and may launch or wait for other threads.
    kDeath,  // No more of the program's code needs to run.
  };
  // The process is about to end, which is safe under MPS only with no work in flight. Waits for
  // that, for `patience_ns` at most. With a `signal`, the process is then killed by it whether or
  // not the caller has waited. Async-signal-safe.
  void Leave(Ending ending, int64_t patience_ns, int signal = 0);
  // For a process that cannot wait long: has gpuworker give up on its work after `patience_ns`.
  void Hasten(int64_t patience_ns);
  Ending ending() const { return ending_.load(); }
  // Keeps this thread from beginning more work, if the process is ending. Returns whether it is.
  bool HoldBack() const;
  // Longer than gpuworker lets a process take before it has MPS end the work.
  int64_t LongestLeaveNs() const;

 private:
  explicit Agent(uint32_t part);
  static Agent& OfContext();
  // The parent's thread, locks and membership are not the child's.
  [[gnu::constructor]] static void StartAfreshAfterFork();
  void StartThread();
  void Run();
  void Finish();
  // Returns how long to sleep.
  int64_t Round(int64_t now_ns);
  // `next_ns` is when the gate is next to be closed or opened.
  int64_t ChooseNap(const Watcher::Seen& seen, bool busy, int64_t now_ns, int64_t next_ns);
  // Does what others rely on to open the gate. Loading a kernel waits for the work in flight, and
  // keeps other threads out of the driver meanwhile, Round's included. So a bulk process has a
  // second thread for this alone. Returns false once the process has left.
  bool TendGate();
  void FollowSlices(int64_t now_ns, bool has_context);
  bool NeedsOpenGate(int64_t now_ns) const;
  // Whether it is paused, and its work has ended. If so, it says so.
  bool Rest();
  void Drain();

  // Null until it has been made, and where the worker has several GPUs.
  static inline std::atomic<Agent*> only_ = nullptr;

  std::atomic<bool> working_ = false;
  std::atomic<Watcher*> watcher_ = nullptr;
  std::atomic<Ending> ending_ = Ending::kNone;
  std::atomic<pthread_t> ending_thread_ = 0;
  std::atomic<int> fatal_signal_ = 0;
  std::atomic<bool> drained_ = false;
  std::atomic<bool> left_ = false;
  const pid_t pid_ = getpid();

  Mutex gate_;
  bool tends_gate_ LOCKED_BY(gate_) = true;

  Mutex round_;
  // The thread's own.
  bool watcher_busy_ = false;
  int64_t active_ns_ = 0;
  int64_t planned_ns_ = 0;  // When it last had a gate to close or open soon.
  int64_t progressed_ns_ = NowNs();
  int64_t renewed_ns_ = 0;
  abi::Slices checked_slices_;
};

}  // namespace gpulane
