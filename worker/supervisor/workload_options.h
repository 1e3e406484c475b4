// gpuworker's flags for a built-in workload, and for how its jobs are launched.
#pragma once

#include "worker/supervisor/options.h"

namespace gpulane {

void AddWorkloadFlags(const Flags& flags, JobSpec& job);

// After parsing: refuses those that do not go together, and tells the policy what the job is like.
absl::Status CompleteWorkload(const Flags& flags, WorkerOptions& options);

}  // namespace gpulane
