// Judges how much of the policy reaches a user's command.
#pragma once

#include <string>
#include <vector>

#include "server/registry/worker.h"

namespace gpulane {

// For each of its processes in which the grant does not hold, why.
std::vector<std::string> ProcessLapses(const Worker& command);

// Fills in `enforced`, `not_enforced` and `device_pids`.
void DescribeEnforcement(const Worker& command, v1::WorkerStatus& status);

}  // namespace gpulane
