#pragma once

#include "client/experiment/scenario.h"
#include "common/address.h"
#include "gpulane/v1/evaluation.pb.h"

namespace gpulane {

// Measures each side alone, then both under each policy.
absl::StatusOr<v1::Evaluation> Evaluate(const Address& address, const Scenario& scenario);

}  // namespace gpulane
