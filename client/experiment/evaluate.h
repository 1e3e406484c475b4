#pragma once

#include "client/scenario/scenario.h"
#include "common/wire/address.h"
#include "gpulane/v1/evaluation.pb.h"

namespace gpulane {

// Measures each side alone, then both under each policy and each combination of the sweep.
absl::StatusOr<v1::Evaluation> Evaluate(const Address& address, const Venue& venue,
                                        const Scenario& scenario);

// Searches those, and the reservation, for the most bulk throughput with p99 within the target.
absl::StatusOr<v1::Tuning> Tune(const Address& address, const Venue& venue,
                                const Scenario& scenario, int64_t target_ns);

}  // namespace gpulane
