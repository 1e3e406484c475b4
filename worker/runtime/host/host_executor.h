#pragma once

#include <cstdint>
#include <memory>

#include "worker/runtime/executor.h"

namespace gpulane::host {

// One job's CPU work, in blocks that may run at the same time.
class Workload {
 public:
  virtual ~Workload() = default;
  virtual uint32_t blocks() const = 0;
  virtual void RunBlock(uint32_t block) = 0;
  // See Executor::CheckResult.
  virtual void CheckResult() = 0;
};

// The host device. A job runs when it is polled for: on the calling thread or, with `spread`, on
// every CPU that the process may use.
class HostExecutor : public Executor {
 public:
  HostExecutor(std::unique_ptr<Workload> workload, bool spread)
      : workload_(std::move(workload)), spread_(spread) {}

  // Affinity and scheduling class stand in for SMs and priority, and are fixed at the start.
  void Apply(const abi::Settings& /*settings*/) override {}
  Facts Measure() override;
  void CheckResult() override { workload_->CheckResult(); }
  void Submit() override {}
  std::optional<Completion> Poll() override;
  bool Tend(int64_t /*now_ns*/, bool /*quiet*/) override { return false; }

 private:
  const std::unique_ptr<Workload> workload_;
  const bool spread_;
};

}  // namespace gpulane::host
