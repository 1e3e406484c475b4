#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>

#include "common/abi/clock.h"

namespace gpulane::preload {

// Learns whether a program launches in a way that loses time to switches; see linger.h.
// NoteLaunch and NoteBusy are for one thread at a time.
class Rhythm {
 public:
  // The program has waited for its work, or asked after it.
  void NoteWait(int64_t now_ns) { waited_ns_.store(now_ns, std::memory_order_relaxed); }

  void NoteLaunch(int64_t now_ns) {
    ++launches_;
    const int64_t waited_ns = waited_ns_.load(std::memory_order_relaxed);
    if (waited_ns == 0) return;
    NoteWait(0);
    short_gaps_ =
        static_cast<uint8_t>(short_gaps_ << 1 | (now_ns - waited_ns < kShortGapNs ? 1 : 0));
  }

  // That many streams have kernels in flight.
  void NoteBusy(int64_t now_ns, int64_t streams) {
    if (streams != overlap_.streams || launches_ != overlap_.launches) {
      overlap_ = {streams, launches_, now_ns};
    } else if (streams > 1 && now_ns - overlap_.since_ns > kStallNs) {
      overlap_.since_ns = INT64_MAX;
      if (++stalls_ >= std::max(kLeastStalls, launches_ / kLaunchesPerStall)) overlaps_ = true;
    }
  }

  // Whether its next launch mostly follows a wait at once, as between a decoder's tokens.
  bool back_to_back() const { return std::popcount(short_gaps_.load()) > 4; }
  // Whether its streams hold one another up. That is for good, since the remedy removes the signs.
  bool overlaps() const { return overlaps_; }

 private:
  // About the time of a switch, which a gap this short would not repay.
  static constexpr int64_t kShortGapNs = 250 * kMicrosecond;
  static constexpr int64_t kStallNs = 500 * kMicrosecond;
  static constexpr uint64_t kLeastStalls = 4;
  static constexpr uint64_t kLaunchesPerStall = 200;

  std::atomic<int64_t> waited_ns_ = 0;
  std::atomic<uint8_t> short_gaps_ = 0;  // One bit for each of the last eight.
  std::atomic<bool> overlaps_ = false;
  uint64_t launches_ = 0;
  uint64_t stalls_ = 0;
  // Since when the same streams have been busy, with no launch between.
  struct {
    int64_t streams = 0;
    uint64_t launches = 0;
    int64_t since_ns = 0;
  } overlap_;
};

}  // namespace gpulane::preload
