#pragma once

#include <bit>
#include <cstdint>

namespace gpulane {

// A running account of a realtime program's launches. The difference of two describes the launches
// between them.
struct LaunchTrail {
  uint64_t signature = 0;
  // Those that need more than the worker's reserved SMs, or a copy engine.
  uint64_t large = 0;

  // `what` and `size` are as for LaunchPacer::Decide.
  void Add(uint64_t what, uint64_t size, bool is_large) {
    signature += std::rotl(what * 0x9e3779b97f4a7c15, 29) * (2 * size + 1);
    large += is_large ? 1 : 0;
  }
  LaunchTrail Since(const LaunchTrail& earlier) const {
    return {signature - earlier.signature, large - earlier.large};
  }
};

// A clock that stands still while its thread may be waiting for the GPU.
class HostClock {
 public:
  int64_t Read(int64_t now_ns) const { return ran_ns_ + (since_ns_ == 0 ? 0 : now_ns - since_ns_); }
  void Stop(int64_t now_ns) {
    ran_ns_ = Read(now_ns);
    since_ns_ = 0;
  }
  void Run(int64_t now_ns) {
    if (since_ns_ == 0) since_ns_ = now_ns;
  }

 private:
  int64_t ran_ns_ = 0;
  int64_t since_ns_ = 0;
};

// What is kept for each of the program's threads. In a shared library, finding it takes a call.
struct ThisThread {
  static ThisThread& Get() {
    thread_local ThisThread own;
    return own;
  }

  LaunchTrail launches;
  HostClock clock;
  bool next_launch_is_resident = false;  // See gpulane_next_launch_is_resident.
};

}  // namespace gpulane
