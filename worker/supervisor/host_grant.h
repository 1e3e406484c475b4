#pragma once

#include "common/base/status.h"
#include "gpulane/v1/worker.pb.h"
#include "worker/job/job_spec.h"

namespace gpulane {

// On the host device, CPUs and the scheduling class stand in for SMs and priority. For a GPU's
// grant it does nothing.
inline absl::Status ApplyHostGrant(const v1::Grant& grant, JobSpec& spec) {
  if (grant.cpus().empty()) return absl::OkStatus();
  const bool chosen = CPU_COUNT(&spec.placement.cpus) > 0;
  cpu_set_t cpus = {};
  for (const uint32_t cpu : grant.cpus()) {
    if (!chosen || CPU_ISSET(cpu, &spec.placement.cpus)) CPU_SET(cpu, &cpus);
  }
  if (CPU_COUNT(&cpus) == 0) {
    return Failed("--cpus names none of the CPUs that the policy gives this worker; leave it out");
  }
  spec.placement.cpus = cpus;
  if (grant.low_priority()) spec.placement.scheduling = Placement::Scheduling::kIdle;
  spec.host_memory_bytes = grant.memory_bytes();
  return absl::OkStatus();
}

}  // namespace gpulane
