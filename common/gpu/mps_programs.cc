#include "common/gpu/mps_programs.h"

#include <unistd.h>

#include "common/base/text.h"
#include "common/os/environment.h"

namespace gpulane {

absl::StatusOr<std::filesystem::path> FindMpsProgram(std::string_view name) {
  const std::string path = Variable("PATH") + ":/usr/bin:/usr/sbin:/sbin:/usr/local/nvidia/bin";
  for (const std::string& directory : Split(path, ":")) {
    const std::filesystem::path program = std::filesystem::absolute(directory) / name;
    if (access(program.c_str(), X_OK) == 0) return program;
  }
  return Failed(
      "{} is not on PATH; install it (Debian: nvidia-cuda-mps; Ubuntu: nvidia-compute-utils-NNN), "
      "or use the timeslice or isolated policy, which need no MPS",
      name);
}

}  // namespace gpulane
