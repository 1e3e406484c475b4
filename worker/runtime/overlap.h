#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "common/abi/channel.h"

namespace gpulane {

// A kernel or a copy, on one clock.
struct WorkSpan {
  int64_t from_ns;
  int64_t to_ns;
  bool copy;
};

// Adds how far they overlap to the sums. It sorts them, and allocates nothing.
inline void SumOverlap(std::span<WorkSpan> activities, abi::Sums& sums_ns) {
  std::ranges::sort(activities, {}, &WorkSpan::from_ns);
  const auto covered_ns = [&](bool kernels, bool copies) {
    int64_t total_ns = 0;
    int64_t until_ns = INT64_MIN;
    for (const WorkSpan& one : activities) {
      if (!(one.copy ? copies : kernels) || one.to_ns <= std::max(until_ns, one.from_ns)) continue;
      total_ns += one.to_ns - std::max(until_ns, one.from_ns);
      until_ns = one.to_ns;
    }
    return total_ns;
  };
  for (const WorkSpan& one : activities)
    sums_ns[abi::kKernels] += one.copy ? 0 : std::max<int64_t>(one.to_ns - one.from_ns, 0);
  const int64_t kernels_ns = covered_ns(true, false);
  const int64_t copies_ns = covered_ns(false, true);
  sums_ns[abi::kAnyKernel] += kernels_ns;
  sums_ns[abi::kAnyCopy] += copies_ns;
  sums_ns[abi::kKernelAndCopy] += kernels_ns + copies_ns - covered_ns(true, true);
}

}  // namespace gpulane
