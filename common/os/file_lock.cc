#include "common/os/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/os/files.h"
#include "common/os/wait.h"

namespace gpulane {
namespace {

constexpr int kOpenFlags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

}  // namespace

absl::StatusOr<UniqueFd> LockFile(const std::filesystem::path& path) {
  // In a sticky directory the kernel refuses O_CREAT on another user's file, so try without first.
  UniqueFd file(open(path.c_str(), kOpenFlags));
  if (!file) {
    file = UniqueFd(open(path.c_str(), kOpenFlags | O_CREAT, 0644));
    if (!file) return Failed("cannot open {}: {}", path.string(), ErrnoText());
    fchmod(file.get(), 0644);
  }
  // IsLocked holds the lock for a moment; do not mistake that for an owner.
  if (!WaitUntil([&] { return flock(file.get(), LOCK_EX | LOCK_NB) == 0; }, 200 * kMillisecond)) {
    return Refused("{} is locked", path.string());
  }
  return file;
}

bool IsLocked(const std::filesystem::path& path) {
  const UniqueFd file(open(path.c_str(), kOpenFlags));
  return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0;
}

absl::StatusOr<bool> HeldLock::Renew() {
  if (!file_ || StillAt(file_, path_)) return false;
  ASSIGN_OR_RETURN(file_, LockFile(path_));
  return true;
}

}  // namespace gpulane
