// Keeps the host from being the delay: which CPUs a job process runs on, and how it is scheduled.
#pragma once

#include <sched.h>

#include <cstdint>

namespace gpulane {

struct Placement {
  enum class Scheduling : uint32_t { kNormal, kFifo, kIdle };

  cpu_set_t cpus = {};  // None means any.
  Scheduling scheduling = Scheduling::kNormal;
};

// Applies to the calling thread and to those that it starts later. Call it once the driver has
// started its own threads, which would otherwise starve behind this one. Throws JobError.
void Place(const Placement& placement);

uint32_t UsableCpuCount();

}  // namespace gpulane
