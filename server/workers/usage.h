#pragma once

#include <optional>
#include <vector>

#include "common/reports/job_stats.h"
#include "server/workers/worker.h"

namespace gpulane {

// As WorkerStatus.time_share. `shares` are all those of its device.
std::optional<double> TimeShareOf(const GpuShare& share, const std::vector<GpuShare*>& shares,
                                  double bulk_minimum_share, int64_t now_ns);

// Follows for how much of its time a bulk worker is held back, from its latest figures.
void NoteHeldTime(GpuShare& bulk, const JobStats& jobs);

}  // namespace gpulane
