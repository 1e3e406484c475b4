#pragma once

#include <filesystem>
#include <string_view>

#include "common/base/status.h"

namespace gpulane {

inline constexpr std::string_view kMpsControl = "nvidia-cuda-mps-control";
inline constexpr std::string_view kMpsServer = "nvidia-cuda-mps-server";

// With a longer path for its pipes, the daemon exits without a word.
inline constexpr size_t kLongestPipePath = 87;

// Looks on PATH, and where driver packages put them.
absl::StatusOr<std::filesystem::path> FindMpsProgram(std::string_view name);

// The name of a GPU's directories. Short, because socket paths are.
inline std::string MpsDirectoryName(const std::string& uuid) {
  return "mps-" + uuid.substr(0, std::string_view("GPU-12345678").size());
}

}  // namespace gpulane
