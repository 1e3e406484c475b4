#pragma once

#include <span>
#include <string>
#include <vector>

#include "gpulane/v1/worker.pb.h"
#include "server/policy/ledger.h"
#include "server/policy/policy.h"

namespace gpulane {

struct Plan {
  // One for each claim, in their order.
  std::vector<v1::Grant> grants;
  // What the policy cannot do for these claims on this device.
  std::vector<std::string> notes;
};

// A pure function of its arguments. The claims must have been admitted.
Plan MakePlan(const Capacity& capacity, std::span<const Claim> claims, const Policy& policy);

}  // namespace gpulane
