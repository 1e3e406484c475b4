#pragma once

#include <cstdint>

#include "common/abi/channel.h"
#include "common/abi/clock.h"
#include "common/base/mutex.h"
#include "worker/agent/mechanisms/gate/gate_holder.h"

namespace gpulane {

// Holds the gate for a realtime program: while it has work in flight, through the short gaps
// between pieces of work, and ahead of work that it has announced. For bulk it does nothing.
// Thread-safe.
class Hold {
 public:
  // A gap this short, as between two tokens, would let in a bulk kernel that delays the next job.
  static constexpr int64_t kShortGapNs = 200 * kMicrosecond;

  // All three must outlive it.
  Hold(abi::Channel& channel, abi::Member& self, abi::Gate& gate)
      : channel_(channel), self_(self), gate_(gate), holder_(gate, channel.gate, &channel.holds) {}

  // A burst, or a marked job that was due at `due_ns`, is in flight between these two.
  void Begin(int64_t now_ns, int64_t due_ns);
  // Returns what was closed until then.
  Closure End(int64_t now_ns, int64_t idle_since_ns);
  // Replaces the last announcement; 0 withdraws it.
  void Announce(int64_t now_ns, int64_t due_ns);
  // Returns when it next needs calling. Only progress renews the lease.
  int64_t Tend(int64_t now_ns, bool progress);
  // For good.
  void Release(int64_t now_ns);

 private:
  int64_t Apply(int64_t now_ns) REQUIRES(mutex_);
  void RestoreSiblings(uint64_t opened, int64_t now_ns) const;

  abi::Channel& channel_;
  abi::Member& self_;
  abi::Gate& gate_;

  Mutex mutex_;
  GateHolder holder_ LOCKED_BY(mutex_);
  uint32_t users_ LOCKED_BY(mutex_) = 0;
  int64_t announced_ns_ LOCKED_BY(mutex_) = GateHolder::kNever;
  bool announces_ LOCKED_BY(mutex_) = false;  // Whether the program has ever done so itself.
  int64_t idle_since_ns_ LOCKED_BY(mutex_) = 0;
  uint8_t short_gaps_ LOCKED_BY(mutex_) = 0;  // One bit for each of the last eight.
  bool released_ LOCKED_BY(mutex_) = false;
};

}  // namespace gpulane
