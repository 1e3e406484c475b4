#pragma once

#include <span>
#include <string>

#include "common/base/status.h"
#include "gpulane/v1/evaluation.pb.h"

namespace gpulane {

// A bound on one of an evaluation's figures.
struct Requirement {
  enum class Figure { kP50, kP99, kP999, kMax, kP99Ratio, kBulkKept, kMissed };

  std::string text;
  Figure figure = Figure::kP99;
  bool below = true;
  bool or_equal = false;
  double bound = 0;  // Microseconds, or a plain ratio.
};

// "p99<200us", "bulk_kept >= 90%".
absl::StatusOr<Requirement> ParseRequirement(const std::string& text);

// Unmet, unless every result meets every requirement.
absl::Status CheckRequirements(std::span<const Requirement> requirements,
                               const v1::Evaluation& evaluation);

}  // namespace gpulane
