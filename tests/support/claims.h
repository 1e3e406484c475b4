// Short ways to write claims and plans.
#pragma once

#include "server/policy/plan.h"

namespace gpulane::testing {

inline Capacity H100() {
  return {.sms = 132, .memory_bytes = 80ULL << 30, .highest_priority = -5, .pool_step = 2};
}

inline absl::StatusOr<Claim> Ask(bool realtime, const std::string& reserve,
                                 const std::string& limit, const std::string& memory = "",
                                 const Capacity& capacity = H100()) {
  v1::Request request;
  request.set_reserve(reserve);
  request.set_limit(limit);
  request.set_memory(memory);
  return MakeClaim(capacity, realtime ? "realtime" : "bulk", realtime, request);
}

inline Claim Realtime(const std::string& reserve = "") { return Ask(true, reserve, "").value(); }
inline Claim Bulk(const std::string& limit = "") { return Ask(false, "", limit).value(); }

inline Plan PlanFor(const char* policy, const std::vector<Claim>& claims,
                    const Capacity& capacity = H100()) {
  return MakePlan(capacity, claims, FindPolicy(policy).value());
}

}  // namespace gpulane::testing
