#pragma once

#include <algorithm>
#include <cstdint>

#include "common/abi/clock.h"

namespace gpulane {

// Spaces out attempts: 1 s at first, doubling up to a minute. A minute of peace starts it afresh.
class Backoff {
 public:
  bool Due(int64_t now_ns) const { return now_ns >= due_ns_; }

  // Something has failed, or been tried. Returns the wait until the next attempt.
  int64_t Extend(int64_t now_ns) {
    if (now_ns > due_ns_ + kLongestNs) in_a_row_ = 0;
    const int64_t wait_ns = std::min(kSecond << std::min(in_a_row_++, 8), kLongestNs);
    due_ns_ = now_ns + wait_ns;
    return wait_ns;
  }
  int in_a_row() const { return in_a_row_; }

 private:
  static constexpr int64_t kLongestNs = 60 * kSecond;

  int64_t due_ns_ = 0;
  int in_a_row_ = 0;
};

}  // namespace gpulane
