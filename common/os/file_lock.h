#pragma once

#include <filesystem>

#include "common/base/status.h"
#include "common/os/unique_fd.h"

namespace gpulane {

// Takes an exclusive lock that lasts as long as the descriptor, however the process ends. Any user
// can contend for it. Returns ResourceExhausted if it is held.
absl::StatusOr<UniqueFd> LockFile(const std::filesystem::path& path);

bool IsLocked(const std::filesystem::path& path);

// A lock that is taken again if its file is removed, as a cleaner of /tmp may do.
class HeldLock {
 public:
  HeldLock() = default;
  HeldLock(std::filesystem::path path, UniqueFd file)
      : path_(std::move(path)), file_(std::move(file)) {}

  // Returns whether it had to be.
  absl::StatusOr<bool> Renew();

 private:
  std::filesystem::path path_;
  UniqueFd file_;
};

}  // namespace gpulane
