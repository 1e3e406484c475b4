#pragma once

#include "client/scenario/scenario.h"
#include "common/wire/address.h"
#include "gpulane/v1/calibration.pb.h"

namespace gpulane {

// Measures the idle GPU that `where` names, and has the coordinator store the result. If only that
// fails, the result is returned with the cause in `stored`.
absl::StatusOr<v1::Calibration> Calibrate(const Address& address, const Venue& where,
                                          absl::Status& stored);

// Pure.
v1::Thresholds ThresholdsOf(const v1::Calibration& calibration);

}  // namespace gpulane
