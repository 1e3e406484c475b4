#include "common/gpu/gate_file.h"

#include <fcntl.h>

namespace gpulane {

absl::StatusOr<GateFile> GateFile::Open(const std::filesystem::path& path, bool create) {
  UniqueFd file(open(path.c_str(), O_RDWR | O_CLOEXEC | (create ? O_CREAT | O_NOFOLLOW : 0), 0600));
  struct stat info = {};
  if (!file || fstat(file.get(), &info) != 0) {
    return Failed("cannot open the gate {}: {}{}", path.string(), ErrnoText(),
                  create ? ""
                         : "; in a container, mount its directory from the host, and otherwise "
                           "restart the coordinator, which makes it");
  }
  // Only root shares a gate, under --multiuser.
  if (info.st_uid != 0 && (info.st_uid != geteuid() || (info.st_mode & 0077) != 0)) {
    return Failed("the gate {} is not private to uid {}; remove it", path.string(), geteuid());
  }
  const bool fresh = create && info.st_size == 0;
  if (const int error = fresh ? posix_fallocate(file.get(), 0, sizeof(abi::Gate)) : 0; error != 0) {
    return Failed("cannot make room for the gate {}: {}", path.string(), ErrnoText(error));
  }
  abi::Mapping<abi::Gate> gate = abi::Map<abi::Gate>(file.get());
  if (gate && create && gate->magic == 0) {
    gate->version = abi::kGateVersion;
    gate->magic = abi::kGateMagic;
  }
  if (!gate || gate->magic != abi::kGateMagic || gate->version != abi::kGateVersion) {
    return Failed(
        "the gate {} is damaged or from another version of gpulane; once no worker runs, remove it",
        path.string());
  }
  return GateFile{std::move(file), std::move(gate)};
}

}  // namespace gpulane
