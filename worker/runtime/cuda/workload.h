#pragma once

#include <cstdint>

#include "worker/runtime/cuda/driver.h"
#include "worker/runtime/cuda/stamps.h"

namespace gpulane::cuda {

// One job's GPU work, with its buffers.
class Workload {
 public:
  virtual ~Workload() = default;

  // Whether Enqueue fills in the stamps that it is given. Otherwise the job is timed by events.
  virtual bool StampsItself() const { return false; }
  // Sends later work to this stream, in a context with this many SMs. The old stream still exists.
  virtual void Bind(CUstream stream, uint32_t /*sms*/) { stream_ = stream; }
  virtual void Enqueue(const JobStamps& stamps) = 0;
  // See Executor::CheckResult. The stream is idle.
  virtual void CheckResult() = 0;

 protected:
  CUstream stream_ = nullptr;
};

}  // namespace gpulane::cuda
