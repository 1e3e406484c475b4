#include "worker/agent/mechanisms/gate/hold.h"

#include <bit>

#include "common/abi/clock.h"

namespace gpulane {
namespace {

constexpr int64_t kNever = GateHolder::kNever;
// Where it preempts, bulk gets nothing of this much of any gap, which therefore counts as busy.
constexpr int64_t kSwitchesNs = 400 * kMicrosecond;
// An announced job may begin this early, and is waited for this long.
constexpr int64_t kEarlyNs = 200 * kMicrosecond;
constexpr int64_t kLateNs = 10 * kMillisecond;
// The thread that closes the gate for a notice wakes about this late.
constexpr int64_t kWakeUpNs = 30 * kMicrosecond;

}  // namespace

void Hold::Begin(int64_t now_ns, int64_t due_ns) {
  if (!channel_.realtime) return;
  const MutexLock lock(mutex_);
  if (users_++ == 0)
    short_gaps_ = short_gaps_ << 1 | (now_ns - idle_since_ns_ < kShortGapNs ? 1 : 0);
  // Later bursts of the same period do not move the next period's due time.
  const bool periodic = channel_.period_ns > 0 && !announces_;
  if (announced_ns_ <= std::max(now_ns + (periodic ? channel_.period_ns / 4 : kEarlyNs), due_ns)) {
    announced_ns_ = kNever;
  }
  if (periodic && announced_ns_ == kNever) announced_ns_ = due_ns + channel_.period_ns;
  holder_.NoteProgress();
  Apply(now_ns);
}

Closure Hold::End(int64_t now_ns, int64_t idle_since_ns) {
  if (!channel_.realtime) return {};
  const MutexLock lock(mutex_);
  --users_;
  idle_since_ns_ = std::max(idle_since_ns_, idle_since_ns);
  const Closure closure = holder_.closure();
  if (!released_) holder_.TakePause(channel_.solo_pause_ns, now_ns);
  holder_.NoteProgress();
  Apply(now_ns);
  return closure;
}

void Hold::Announce(int64_t now_ns, int64_t due_ns) {
  if (!channel_.realtime) return;
  const MutexLock lock(mutex_);
  announces_ = true;
  announced_ns_ = due_ns == 0 ? kNever : due_ns;
  Apply(now_ns);
}

int64_t Hold::Tend(int64_t now_ns, bool progress) {
  if (!channel_.realtime) return kNever;
  const MutexLock lock(mutex_);
  if (progress) holder_.NoteProgress();
  return Apply(now_ns);
}

void Hold::Release(int64_t now_ns) {
  if (!channel_.realtime) return;
  const MutexLock lock(mutex_);
  released_ = true;
  Apply(now_ns);
}

int64_t Hold::Apply(int64_t now_ns) {
  if (announced_ns_ < now_ns - kLateNs) announced_ns_ = kNever;
  int64_t linger_until_ns = idle_since_ns_ + (std::popcount(short_gaps_) >= 2 ? kShortGapNs : 0);
  if (channel_.slices.load().compute_us > 0 && !channel_.gate_kernels && !channel_.gate_copies)
    linger_until_ns = idle_since_ns_ + kSwitchesNs;
  const bool lingering = users_ == 0 && now_ns < linger_until_ns;
  const bool working = users_ > 0 || lingering;
  int64_t needed_ns = kNever;
  if (working) {
    needed_ns = now_ns;
  } else if (announced_ns_ != kNever && channel_.notice) {
    needed_ns = announced_ns_ - kWakeUpNs;
  }

  const GateHolder::Held before = holder_.held();
  holder_.SetRole({.kernels = channel_.gate_kernels != 0, .copies = channel_.gate_copies != 0});
  if (released_) holder_.Release(now_ns);
  const int64_t next_ns = released_ ? kNever : holder_.Hold(now_ns, needed_ns);
  const GateHolder::Held& held = holder_.held();
  if (held != before) {
    self_.held_lanes = held.front();
    RestoreSiblings((before.front() & ~held.front()) | (before.back() & ~held.back()), now_ns);
  }

  if (const bool busy = working || held.front() != 0; busy != (self_.busy != 0)) {
    self_.busy = busy;
    busy ? channel_.busy.Enter(now_ns) : channel_.busy.Leave(now_ns);
  }
  return lingering ? std::min(linger_until_ns, next_ns) : next_ns;
}

// The worker's processes share one bit, so this closes again what another of them still holds. It
// repeats until they stand still, since one may let go meanwhile.
void Hold::RestoreSiblings(uint64_t opened, int64_t now_ns) const {
  const uint32_t bit = 1U << channel_.gate.slot;
  const uint32_t members = std::min(channel_.members_used.load(), abi::kMembers);
  for (uint64_t closed = 0;;) {
    uint64_t wanted = 0;
    for (uint32_t i = 0; i < members; ++i) {
      if (&channel_.members[i] != &self_) wanted |= channel_.members[i].held_lanes & opened;
    }
    if (wanted == closed) return;
    abi::ForEachBit(wanted ^ closed, abi::kLanes, [&](uint32_t lane) {
      const bool close = (wanted >> lane & 1) != 0;
      gate_.lanes[lane].Change(close ? bit : 0, close ? 0 : bit, now_ns);
    });
    closed = wanted;
  }
}

}  // namespace gpulane
