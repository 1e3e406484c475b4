// The files that gpuctl writes for its user, and reads back.
#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "common/base/status.h"
#include "gpulane/v1/evaluation.pb.h"

namespace gpulane {

// So that a long measurement is not made in vain.
absl::Status CheckWritable(const std::string& path);
// Replaces a regular file only once the new one is whole, and writes through to anything else.
absl::Status WriteResult(const std::string& path, std::string_view content);

using SavedResult = std::variant<v1::Evaluation, v1::Tuning>;

// Reads the JSON of `evaluate` or `tune`.
absl::StatusOr<SavedResult> ReadResult(const std::string& path);

}  // namespace gpulane
