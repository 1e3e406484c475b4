#pragma once

#include <memory>

#include "worker/runtime/host/host_executor.h"
#include "worker/workloads/spec.h"

namespace gpulane::host {

// The CPU's stand-in for a workload. A block is one thread here.
std::unique_ptr<Workload> MakeWorkload(const WorkloadSpec& spec);

}  // namespace gpulane::host
