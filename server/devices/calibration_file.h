// A GPU's calibration, as JSON in the state directory.
#pragma once

#include <filesystem>
#include <optional>

#include "common/base/status.h"
#include "gpulane/v1/calibration.pb.h"

namespace gpulane {

// Nothing if there is none. One that is damaged or newer is an error.
absl::StatusOr<std::optional<v1::Thresholds>> LoadCalibration(
    const std::filesystem::path& directory, const std::string& uuid);

// Refuses to replace a newer one.
absl::Status StoreCalibration(const std::filesystem::path& directory,
                              const v1::Calibration& calibration);

}  // namespace gpulane
