// Finds the treatment that leaves bulk the most while it meets a target. Pure.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "client/scenario/scenario.h"
#include "gpulane/v1/evaluation.pb.h"

namespace gpulane {

// Treatments that differ only in the SMs kept from bulk or in bulk's time slice, the mildest first.
// A later one is taken never to help bulk.
using Staircase = std::vector<Treatment>;

// What there is to search. A sweep that sets reserve or headroom takes the place of the usual
// steps. `sms` is the device's, or 0 where shares mean nothing.
std::vector<Staircase> StaircasesOf(const Scenario& scenario, const Words& policies, uint32_t sms);

struct SearchResult {
  Treatment treatment;
  // Its fresh run or, if nothing met the target, the run that came nearest.
  v1::PolicyResult result;
  bool met = false;
};

// Runs a treatment once; if `afresh`, for longer and against new baselines.
using Measurer = std::function<absl::StatusOr<v1::PolicyResult>(const Treatment&, bool afresh)>;

absl::StatusOr<SearchResult> Search(const std::vector<Staircase>& staircases, double target_us,
                                    const Measurer& measure);

}  // namespace gpulane
