#pragma once

#include "client/analysis/search.h"

namespace gpulane {

// Begins every config that tune writes.
inline constexpr std::string_view kConfigHeading = "# For gpucoordinator --config. Tuned on ";

// Fills in what a search has found: the config and its cost, or why nothing will do. The target and
// the trials must be set. Pure.
void Conclude(const Scenario& scenario, const SearchResult& searched, v1::Tuning& tuning);

// Takes back the claim that the target is met, if only bursts were seen. Returns whether it has.
bool WithdrawIfOnlyBursts(v1::Tuning& tuning);

}  // namespace gpulane
