// Shared by host code and the kernel.
#pragma once

#include <cstdint>

namespace gpulane::cuda {

// Sleeps until `word` has reached `ticket`, counting round, or for 10,000 naps of about 1 µs.
struct SleepUntil {
  static constexpr const char* kKernel = "SleepUntilKernel";
  const uint32_t* word;
  uint32_t ticket;
};

}  // namespace gpulane::cuda
