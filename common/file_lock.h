#pragma once

#include <filesystem>

#include "common/status.h"
#include "common/unique_fd.h"

namespace gpulane {

// Takes an exclusive lock that lasts as long as the descriptor, however the process ends. Any user
// can contend for it. Returns ResourceExhausted if it is held.
absl::StatusOr<UniqueFd> LockFile(const std::filesystem::path& path);

bool IsLocked(const std::filesystem::path& path);

}  // namespace gpulane
