// Time slices, as they travel in shared memory and to the MPS server. worker.proto explains them.
#pragma once

#include <cstdint>

#include "common/abi/clock.h"

namespace gpulane::abi {

// A job waits for what is left of it. While realtime is idle it costs nothing, as there is no
// switch.
inline constexpr uint32_t kShortSliceUs = 5;
inline constexpr uint32_t kCopySliceUs = 10;
inline constexpr uint32_t kLongestBulkSliceUs = 2000;  // About the default.
inline constexpr int64_t kReliefPeriodMs = 500;

// In an MPS daemon's pipe directory: the coordinator's orders, and the server's answer.
inline constexpr const char* kSliceOrdersFile = "time-slices";
inline constexpr const char* kSliceAnswerFile = "time-slices.applied";

// One word, so that it changes as a whole.
struct alignas(8) Slices {
  uint16_t compute_us = 0;
  uint16_t copy_us = 0;
  uint16_t relief_ms = 0;
  uint16_t relief_us = 0;

  // Every process goes by the same clock, and so changes at the same moment.
  uint32_t ComputeUsAt(int64_t now_ns) const {
    return now_ns / kMillisecond % kReliefPeriodMs < relief_ms ? relief_us : compute_us;
  }
  bool operator==(const Slices&) const = default;

  // From a gpulane.v1.Slices.
  template <typename Message>
  static Slices Of(const Message& given) {
    const auto word = [](uint32_t value) { return static_cast<uint16_t>(value); };
    return {word(given.compute_us()), word(given.copy_us()), word(given.relief_ms()),
            word(given.relief_us())};
  }
};

// The orders are a Slices, and this is the answer.
struct SliceAnswer {
  Slices applied;
  int64_t server_pid = 0;  // 0 if it could not apply them.
};

}  // namespace gpulane::abi
