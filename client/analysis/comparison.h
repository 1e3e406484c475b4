#pragma once

#include "common/base/status.h"
#include "gpulane/v1/evaluation.pb.h"

namespace gpulane {

// Sets each treatment that both have against itself, or two evaluations' only ones against each
// other. Pure.
absl::StatusOr<v1::Comparison> Compare(const v1::Evaluation& first, const v1::Evaluation& second);

}  // namespace gpulane
