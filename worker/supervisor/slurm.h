#pragma once

#include <string>

#include "common/base/status.h"
#include "gpulane/v1/session.pb.h"

namespace gpulane {

// A Slurm job that names no coordinator uses the node's service.
std::string AddressUnderSlurm(const std::string& given);

// Inside a Slurm job: asks for the job's GPU and its gres/mps share, where the flags have not said
// otherwise. Returns what to add to a refusal.
absl::StatusOr<std::string> FollowSlurm(v1::JoinRequest& join);

}  // namespace gpulane
