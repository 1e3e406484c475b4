#include "worker/runtime/host/host_executor.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "common/abi/clock.h"
#include "worker/runtime/placement.h"

namespace gpulane::host {

Executor::Facts HostExecutor::Measure() { return {.sms = UsableCpuCount(), .mps = false}; }

std::optional<Executor::Completion> HostExecutor::Poll() {
  const int64_t started_ns = NowNs();
  std::atomic<uint32_t> next = 0;
  const auto run_blocks = [&] {
    for (uint32_t block = next++; block < workload_->blocks(); block = next++) {
      workload_->RunBlock(block);
    }
  };
  {
    const uint32_t threads = spread_ ? std::min(UsableCpuCount(), workload_->blocks()) : 1;
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < threads) helpers.emplace_back(run_blocks);
    run_blocks();
  }
  const int64_t finished_ns = NowNs();
  return Completion{.started_ns = started_ns, .finished_ns = finished_ns, .observed_ns = NowNs()};
}

}  // namespace gpulane::host
