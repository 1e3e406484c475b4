#pragma once

#include <span>

#include "client/analysis/verdict.h"
#include "client/experiment/progress.h"
#include "client/experiment/testbed.h"

namespace gpulane {

struct RunPlan {
  std::span<const Participant> participants;
  int64_t duration_ns = 0;  // Unless one has a load command.
  bool bulk_first = false;
};

// Runs the participants together under the testbed's present policy, and measures a stretch in
// which all of them are warm. Fills in all but the baselines.
absl::StatusOr<Trial> RunOnce(Testbed& testbed, const RunPlan& plan, const Progress& progress);

}  // namespace gpulane
