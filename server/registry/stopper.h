// Ends workers in the order that is safe under MPS: drain, then terminate_client, then kill.
#pragma once

#include <string>

#include "server/registry/registry.h"

namespace gpulane {

// Returns once the workers' processes are gone, or says which could not be ended safely. With
// `force`, those are killed all the same.
absl::StatusOr<v1::Stopped> StopWorkers(Registry& registry, const Registry::Filter& filter,
                                        bool force = false);

// Ends job processes whose supervisor has died, and bulk ones that have an outdated grant or no
// watchdog because theirs is suspended. A supervisor that comes back starts a new one. Call it
// every so often.
void EndUntendedJobs(Registry& registry);

// Ends the session's job process, and leaves its supervisor to report that.
absl::Status EvictJob(Registry& registry, const std::string& session, bool force = false);

// Ends the GPU work of those of the processes that are the session's, and leaves them running.
absl::Status Disarm(Registry& registry, const std::string& session, const std::vector<pid_t>& pids);

}  // namespace gpulane
