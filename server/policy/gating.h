// Decides whether a realtime worker uses the gate. Pure.
#pragma once

#include <span>
#include <string>

#include "server/policy/ledger.h"
#include "server/policy/policy.h"

namespace gpulane {

// The largest transfer that a realtime worker makes with a kernel, where the policy protects
// copies.
inline constexpr uint64_t kKernelCopyBytes = 1 << 20;

struct Gating {
  bool kernels = false;
  bool copies = false;
  // Why it does without a gate that its job would gain from; empty otherwise.
  std::string why_not;
};

Gating DecideGating(const Capacity& capacity, const Claim& realtime, std::span<const Claim> claims,
                    const Policy& policy);

}  // namespace gpulane
