#pragma once

#include <filesystem>

#include "common/abi/gate.h"
#include "common/abi/mapping.h"
#include "common/status.h"
#include "common/unique_fd.h"

namespace gpulane {

// A device's gate, mapped.
struct GateFile {
  UniqueFd file;
  abi::Mapping<abi::Gate> gate;

  // Refuses a file that another user could have written, or that has another version. With
  // `create`, makes it if it is missing; one that exists may be in use, and is kept as it is.
  static absl::StatusOr<GateFile> Open(const std::filesystem::path& path, bool create);
};

}  // namespace gpulane
