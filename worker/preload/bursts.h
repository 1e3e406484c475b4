#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "worker/agent/agent.h"
#include "worker/agent/launch_trail.h"

namespace gpulane::preload {

// Turns "work is being launched" and "all work has ended" into bursts: holds the gate for each, and
// records it. Not thread-safe.
class Bursts {
 public:
  // A burst that has ended, and whose start has yet to be read from the GPU.
  struct Ended {
    abi::JobRecord record;
    Context* context;
    CUevent start;
    uint64_t large_launches;
    Closure closure;
  };

  explicit Bursts(Agent& agent) : agent_(agent) {}

  // Needs no lock.
  bool open() const { return open_.load(std::memory_order_relaxed); }
  bool settled() const { return !open() && ended_.empty(); }
  bool large() const { return open() && launches_.large > 0; }
  // Whether the program is about to see the end itself, as it did the last one. Asking the driver
  // meanwhile would only hold it up.
  bool EndIsAwaited(int64_t now_ns) const;
  // Whether its bursts have long been short, small and apart, and it has waited for each.
  bool Steady(int64_t now_ns) const;

  // Returns an event to record ahead of the work, if that begins a burst whose start is to be
  // timed.
  CUevent Launch(int64_t now_ns, Context& context, const LaunchTrail& launch, bool copy);
  // The program may have waited for the GPU, so its later launches may be late because of that.
  // Needs no lock.
  void NoteWait() { waited_.store(true, std::memory_order_relaxed); }
  void SeenBusy(int64_t now_ns) { busy_ns_ = std::max(busy_ns_, now_ns); }
  // A program that launches more slowly than the GPU works is idle after each launch, so only a
  // while of idleness ends a burst.
  void SeenIdle(int64_t now_ns);
  // The program has itself waited for all its work.
  void Finished(int64_t now_ns);

  std::vector<Ended> TakeEnded();
  // Needs no lock.
  void Record(const Ended& burst) const;

 private:
  void End(int64_t now_ns, bool awaited);

  Agent& agent_;
  std::atomic<bool> open_ = false;
  int64_t due_ns_ = 0;
  int64_t busy_ns_ = 0;  // When it was last known to have work,
  int64_t idle_ns_ = 0;  // and since when it is known to have none; else 0.
  Context* context_ = nullptr;
  CUevent start_ = nullptr;
  LaunchTrail launches_;
  int64_t launching_until_ns_ = 0;
  std::atomic<bool> waited_ = false;
  int64_t last_length_ns_ = 0;
  bool last_awaited_ = false;
  uint64_t count_ = 0;
  uint64_t plain_in_a_row_ = 0;
  std::vector<Ended> ended_;
};

}  // namespace gpulane::preload
