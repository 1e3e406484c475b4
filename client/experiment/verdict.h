// From measurements to ratios and advice. Pure.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "client/experiment/scenario.h"
#include "gpulane/v1/evaluation.pb.h"

namespace gpulane {

using WorkerReports = google::protobuf::RepeatedPtrField<v1::WorkerReport>;

// One pass over the baselines and every policy.
struct Round {
  // One worker of each kind, each by itself and without MPS.
  WorkerReports alone;
  std::map<std::string, WorkerReports> by_policy;
};

// Fills in the baselines, results, warnings and recommendation. `cpu_figures` must be set.
void Judge(std::span<const Participant> participants, std::span<const std::string> policies,
           std::span<const Round> rounds, v1::Evaluation& evaluation);

// The realtime worker with the highest p99 latency. One with too few jobs for a p99 is slowest.
v1::WorkerReport SlowestRealtime(const WorkerReports& workers);
uint64_t Dropped(const WorkerReports& workers);

// "1.52×", "96.8%".
std::string RatioText(double ratio);
std::string KeptText(double kept);

}  // namespace gpulane
