// Where gpulane keeps its files, and the few ways in which it opens them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/status.h"
#include "common/unique_fd.h"

namespace gpulane {

// Sockets and MPS pipes: $GPULANE_RUNTIME_DIR, else /run/gpulane for root and /tmp/gpulane-UID for
// others. Not /run/user/UID, which logging out removes.
std::filesystem::path RuntimeDirectory();

// Files that outlast a boot: $XDG_STATE_HOME/gpulane, else /var/lib/gpulane for root and
// ~/.local/state/gpulane for others.
std::filesystem::path DefaultStateDirectory();

// Another gpulane program, beside the running one.
std::filesystem::path SiblingProgram(std::string_view name);

// Creates the directory for this user alone, or checks that an existing one is a real directory
// that nobody else can write to.
absl::Status MakePrivateDirectory(const std::filesystem::path& path);

// The last 64 KiB of a file; empty if it cannot be read.
std::string ReadFileEnd(const std::filesystem::path& path);

// Replaces a file in one step.
absl::Status WriteFile(const std::filesystem::path& path, std::string_view content);

// A nameless file in memory.
UniqueFd MemoryFile(std::string_view content = {});
std::string ReadFileEnd(const UniqueFd& file);

}  // namespace gpulane
