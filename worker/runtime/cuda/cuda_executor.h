#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/runtime/cuda/device.h"
#include "worker/runtime/cuda/gpu_clock.h"
#include "worker/runtime/cuda/resources.h"
#include "worker/runtime/cuda/workload.h"
#include "worker/runtime/executor.h"

namespace gpulane::cuda {

// Runs a workload on a CUDA stream, and takes each job's start and end from the GPU.
class CudaExecutor : public Executor {
 public:
  struct Options {
    uint32_t queue = 1;  // The most jobs in flight.
    // Let a kernel that can stamp itself do so, which is quicker than events.
    bool low_latency = false;
  };

  // The context must outlive this object.
  CudaExecutor(const PrimaryContext& context, std::unique_ptr<Workload> workload, Options options);
  ~CudaExecutor() override;

  void Apply(const abi::Settings& settings) override;
  Facts Measure() override;
  void CheckResult() override;
  void Submit() override;
  std::optional<Completion> Poll() override;
  bool Tend(int64_t now_ns, bool quiet) override { return clock_->Tend(now_ns, quiet); }

 private:
  struct EventPair {
    Event start;
    Event end;
  };

  bool OldestHasEnded(size_t slot);

  const PrimaryContext& context_;
  const Options options_;
  const bool stamped_;
  const Module clock_module_;
  const MappedArray<StampPair> stamps_;
  const DeviceArray<uint32_t> blocks_done_;

  // Made anew by Apply.
  Stream stream_;
  std::vector<EventPair> events_;
  std::optional<GpuClock> clock_;

  const std::unique_ptr<Workload> workload_;
  uint64_t submitted_ = 0;
  uint64_t ended_ = 0;
  int64_t next_health_check_ns_ = 0;
};

}  // namespace gpulane::cuda
