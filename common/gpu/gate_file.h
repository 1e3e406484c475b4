#pragma once

#include <filesystem>

#include "common/abi/gate.h"
#include "common/abi/mapping.h"
#include "common/base/status.h"
#include "common/os/unique_fd.h"

namespace gpulane {

// A device's gate, mapped.
struct GateFile {
  UniqueFd file;
  abi::Mapping<abi::Gate> gate;

  // Refuses a file that another user could have written, or that has another version. With
  // `create`, makes it if it is missing; one that exists may be in use, and is kept as it is.
  static absl::StatusOr<GateFile> Open(const std::filesystem::path& path, bool create);
};

// Where the worker in this slot of the gate keeps its command's channel.
inline std::filesystem::path ChannelPath(const std::filesystem::path& gate, bool holder,
                                         uint32_t slot) {
  return fmt::format("{}.{}-{}", gate.string(), holder ? "realtime" : "bulk", slot);
}

// Where it leaves its last figures; see gpulane.v1.Parting.
inline std::filesystem::path PartingPath(const std::filesystem::path& gate, bool holder,
                                         uint32_t slot) {
  return ChannelPath(gate, holder, slot).string() + ".last";
}

}  // namespace gpulane
