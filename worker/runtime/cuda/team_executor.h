#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "worker/agent/clock/gpu_clock.h"
#include "worker/runtime/cuda/stream_thread.h"
#include "worker/runtime/overlap.h"

namespace gpulane::cuda {

// Runs each job on all of several threads and streams at once, and measures how far they overlap.
class TeamExecutor : public Executor {
 public:
  // Each workload gets a thread. The context must outlive this object.
  TeamExecutor(const PrimaryContext& context, std::vector<std::unique_ptr<Workload>> workloads,
               uint32_t queue, Wait wait, const Placement& placement)
      : context_(context),
        workloads_(std::move(workloads)),
        queue_(queue),
        wait_(wait),
        placement_(placement),
        parts_(workloads_.size()),
        activities_(3 * workloads_.size()) {}

  uint32_t Apply(const abi::Settings& settings) override;
  Facts Measure() override {
    return {.sms = context_.device().Sms(), .mps = context_.device().UnderMps()};
  }
  void CheckResult() override;
  void Submit() override;
  std::optional<Completion> Poll() override;
  bool Tend(int64_t now_ns, bool quiet) override {
    return timer_->Tend(now_ns, quiet) || events_->Tend(now_ns, quiet);
  }
  void Block() override;
  int64_t ReferenceNs() const override { return workloads_[0]->reference_ns(); }
  int64_t SpanNs() const override { return 0; }

 private:
  const PrimaryContext& context_;
  const std::vector<std::unique_ptr<Workload>> workloads_;
  const uint32_t queue_;
  const Wait wait_;
  const Placement placement_;
  const Module clock_module_ = GpuClock::LoadKernels();

  abi::Settings settings_ = {};
  // Kernels stamp themselves where they can, and copies need events.
  std::optional<GpuClock> timer_;
  std::optional<GpuClock> events_;
  std::list<StreamThread> threads_;
  uint64_t ended_ = 0;
  bool unchecked_ = false;
  std::vector<Completion> parts_;
  std::vector<WorkSpan> activities_;
};

}  // namespace gpulane::cuda
