#include "common/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "common/environment.h"

namespace gpulane {

namespace fs = std::filesystem;

fs::path RuntimeDirectory() {
  const std::string chosen = Variable("GPULANE_RUNTIME_DIR");
  if (!chosen.empty()) return (fs::absolute(chosen) / "").lexically_normal().parent_path();
  return geteuid() == 0 ? "/run/gpulane" : fmt::format("/tmp/gpulane-{}", geteuid());
}

fs::path DefaultStateDirectory() {
  if (const fs::path base = Variable("XDG_STATE_HOME"); base.is_absolute()) return base / "gpulane";
  if (geteuid() == 0) return "/var/lib/gpulane";
  const fs::path home = Variable("HOME");
  return access(home.c_str(), W_OK) == 0 ? home / ".local/state/gpulane"
                                         : RuntimeDirectory() / "state";
}

fs::path SiblingProgram(std::string_view name) {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path() / name;
}

absl::Status MakePrivateDirectory(const fs::path& path) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  struct stat info = {};
  if ((mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) || lstat(path.c_str(), &info) != 0) {
    return Failed("cannot create the directory {}: {}", path.string(), ErrnoText());
  }
  if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid() || (info.st_mode & 0022) != 0) {
    return Failed(
        "{} must be a directory, not a link, that uid {} owns and nobody else can write to; "
        "correct that, or choose another",
        path.string(), geteuid());
  }
  return absl::OkStatus();
}

std::string ReadFileEnd(const UniqueFd& file) {
  constexpr off_t kMostBytes = off_t{64} * 1024;
  struct stat info = {};
  if (!file || fstat(file.get(), &info) != 0) return "";
  std::string content(kMostBytes, '\0');
  const ssize_t length = pread(file.get(), content.data(), content.size(),
                               std::max<off_t>(0, info.st_size - kMostBytes));
  content.resize(std::max<ssize_t>(0, length));
  return content;
}

std::string ReadFileEnd(const fs::path& path) {
  return ReadFileEnd(UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC)));
}

absl::Status WriteFile(const fs::path& path, std::string_view content) {
  const fs::path draft = path.string() + ".new";
  std::ofstream file(draft);
  file << content;
  file.close();
  if (!file || rename(draft.c_str(), path.c_str()) != 0) {
    return Failed("cannot write {}: {}", path.string(), ErrnoText());
  }
  return absl::OkStatus();
}

UniqueFd MemoryFile(std::string_view content) {
  UniqueFd file(memfd_create("gpulane", MFD_CLOEXEC));
  const ssize_t written = pwrite(file.get(), content.data(), content.size(), 0);
  return written == static_cast<ssize_t>(content.size()) ? std::move(file) : UniqueFd();
}

}  // namespace gpulane
