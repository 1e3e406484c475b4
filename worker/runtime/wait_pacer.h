#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace gpulane {

// Learns how long a bulk worker's steps (kernels, or pieces of a copy) take. From that follow how
// often it should wait on the gate, and how much notice its lane needs.
class WaitPacer {
 public:
  // Steps shorter than `spacing_ns` share a wait.
  explicit WaitPacer(int64_t spacing_ns) : spacing_ns_(spacing_ns) {}

  void AddStep(int64_t ns) {
    recent_[count_++ % recent_.size()] = ns;
    // The second longest, so that one stall does not cost bulk a long notice for many jobs.
    auto sorted = recent_;
    const size_t rank = count_ < 8 ? 0 : 1;
    std::ranges::nth_element(sorted, sorted.begin() + rank, std::greater());
    step_ns_ = std::max<int64_t>(sorted[rank], 1);
  }

  // Steps from one wait to the next.
  uint32_t stride() const {
    return step_ns_ == 0 ? 1 : static_cast<uint32_t>(std::max<int64_t>(spacing_ns_ / step_ns_, 1));
  }
  // The longest time from one wait to the next; 0 before the first step.
  int64_t span_ns() const { return stride() * step_ns_; }

 private:
  const int64_t spacing_ns_;
  std::array<int64_t, 64> recent_{};
  uint64_t count_ = 0;
  int64_t step_ns_ = 0;
};

}  // namespace gpulane
