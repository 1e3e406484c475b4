// The history's tables, and how a file of an earlier version gets them.
#pragma once

#include <filesystem>
#include <span>

#include "server/store/database.h"

namespace gpulane {

// Each takes a file from the version before to its own, counting from 1. A released one never
// changes.
std::span<const char* const> Migrations();

// Brings the file up to date, or makes it. One that is damaged, newer or not gpulane's is refused
// as DataLoss, and is not written to. An empty path gives a history in memory.
absl::StatusOr<Database> OpenHistory(const std::filesystem::path& path,
                                     std::span<const char* const> migrations = Migrations());

}  // namespace gpulane
