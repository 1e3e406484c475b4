#include "client/experiment/verdict.h"

#include <algorithm>
#include <limits>
#include <set>

#include "common/text.h"

namespace gpulane {
namespace {

constexpr double kUnknown = std::numeric_limits<double>::infinity();
// With fewer, a p99 rests on under 20 slow jobs.
constexpr uint64_t kJobsForP99 = 2000;
// Tails this close to the best are a tie, which bulk throughput decides.
constexpr double kTie = 1.15;

double P99(const v1::WorkerReport& worker) {
  return worker.latency().has_p99_us() ? worker.latency().p99_us() : kUnknown;
}

double Ratio(const v1::Run& run) { return run.has_p99_ratio() ? run.p99_ratio() : kUnknown; }

const v1::WorkerReport& Named(const WorkerReports& workers, const std::string& name) {
  const auto found = std::ranges::find(workers, name, &v1::WorkerReport::name);
  return found == workers.end() ? v1::WorkerReport::default_instance() : *found;
}

// The position of the median. Of two middle values it takes the higher.
template <typename Items, typename Key>
size_t MedianPosition(const Items& items, Key key) {
  std::vector<std::pair<double, size_t>> ranked;
  ranked.reserve(items.size());
  for (const auto& item : items) ranked.emplace_back(key(item), ranked.size());
  std::ranges::sort(ranked);
  return ranked[ranked.size() / 2].second;
}

// Each bulk worker is set against one of its kind with the GPU to itself: several without MPS would
// take turns, which would lower the baseline and flatter every policy. Those that share the SMs are
// summed, as are those that share the copy engine, and the two sums are averaged.
v1::Run Score(std::span<const Participant> participants, const WorkerReports& alone,
              const WorkerReports& together) {
  double worst_ratio = 0;
  double kept = 0;
  std::set<bool> resources;
  for (const Participant& participant : participants) {
    const v1::WorkerReport& baseline = Named(alone, participant.kind);
    const v1::WorkerReport& shared = Named(together, participant.name);
    if (participant.realtime) {
      const double ratio = P99(baseline) == kUnknown ? kUnknown : P99(shared) / P99(baseline);
      worst_ratio = std::max(worst_ratio, ratio);
    } else {
      resources.insert(shared.workload() == "copy");
      if (baseline.jobs() > 0) kept += shared.jobs_per_second() / baseline.jobs_per_second();
    }
  }
  v1::Run run;
  if (worst_ratio != kUnknown) run.set_p99_ratio(worst_ratio);
  run.set_bulk_kept(kept / static_cast<double>(resources.size()));
  run.set_dropped(Dropped(together));
  run.set_in_force(std::ranges::all_of(
      together, [](const v1::WorkerReport& worker) { return worker.not_in_force().empty(); }));
  return run;
}

v1::PolicyResult ResultOf(std::span<const Participant> participants, const std::string& policy,
                          std::span<const Round> rounds) {
  v1::PolicyResult result;
  result.set_policy(policy);
  for (const Round& round : rounds) {
    *result.add_runs() = Score(participants, round.alone, round.by_policy.at(policy));
  }
  const auto run = [&](size_t position) { return result.runs(static_cast<int>(position)); };
  const size_t median = MedianPosition(result.runs(), Ratio);
  *result.mutable_workers() = rounds[median].by_policy.at(policy);
  if (run(median).has_p99_ratio()) result.set_p99_ratio(run(median).p99_ratio());
  const auto loss = [](const v1::Run& one) { return -one.bulk_kept(); };
  result.set_bulk_kept(run(MedianPosition(result.runs(), loss)).bulk_kept());
  return result;
}

bool DroppedAny(const v1::PolicyResult& result) {
  return std::ranges::any_of(result.runs(), [](const v1::Run& run) { return run.dropped() > 0; });
}

std::vector<std::string> Warnings(const v1::Evaluation& evaluation, std::span<const Round> rounds) {
  std::set<std::string> lapses;
  uint64_t fewest_jobs = kJobsForP99;
  bool idle_bulk = false;
  const auto inspect = [&](const std::string& label, const WorkerReports& workers) {
    for (const v1::WorkerReport& worker : workers) {
      if (worker.class_() == v1::REALTIME) {
        fewest_jobs = std::min(fewest_jobs, worker.jobs() + worker.dropped());
      }
      for (const std::string& cause : worker.not_in_force()) {
        lapses.insert(fmt::format("{} was not always in force ({})", label, cause));
      }
    }
  };
  for (const Round& round : rounds) {
    inspect("the baseline", round.alone);
    for (const auto& [policy, workers] : round.by_policy) inspect(policy, workers);
    idle_bulk = idle_bulk || std::ranges::count(round.alone, 0, &v1::WorkerReport::jobs) > 0;
  }
  std::vector<std::string> warnings(lapses.begin(), lapses.end());
  if (idle_bulk) warnings.emplace_back("a worker finished no job even alone; raise --duration");
  if (fewest_jobs < kJobsForP99) {
    warnings.push_back(fmt::format("a p99 from {} is rough; raise --duration to get {}",
                                   Counted(fewest_jobs, "job"), WithCommas(kJobsForP99)));
  }
  for (const v1::PolicyResult& result : evaluation.results()) {
    if (!DroppedAny(result)) continue;
    warnings.push_back(fmt::format(
        "{} could not keep up and dropped jobs, so its latency shows the queue's length",
        result.policy()));
  }
  return warnings;
}

void Recommend(v1::Evaluation& evaluation) {
  if (evaluation.cpu_figures()) {
    evaluation.set_recommendation(
        "CPU figures say nothing about which GPU policy to pick; run this on a GPU node for that.");
    return;
  }
  std::vector<const v1::PolicyResult*> fit;
  for (const v1::PolicyResult& result : evaluation.results()) {
    if (result.has_p99_ratio() && !DroppedAny(result) &&
        std::ranges::all_of(result.runs(), &v1::Run::in_force))
      fit.push_back(&result);
  }
  if (fit.empty()) {
    evaluation.set_recommendation(
        "No policy can be recommended: each dropped jobs, finished too few, or was not in force. "
        "See the notes.");
    return;
  }
  const double best = std::ranges::min(fit, {}, &v1::PolicyResult::p99_ratio)->p99_ratio();
  std::erase_if(fit,
                [&](const v1::PolicyResult* result) { return result->p99_ratio() > best * kTie; });
  const v1::PolicyResult& pick = *std::ranges::max(fit, {}, &v1::PolicyResult::bulk_kept);
  evaluation.set_recommended(pick.policy());
  evaluation.set_recommendation(fmt::format(
      "Pick {0}: realtime p99 is {1} its p99 alone, and bulk keeps {2} (`gpuctl policy set {0}`).",
      pick.policy(), RatioText(pick.p99_ratio()), KeptText(pick.bulk_kept())));
}

}  // namespace

void Judge(std::span<const Participant> participants, std::span<const std::string> policies,
           std::span<const Round> rounds, v1::Evaluation& evaluation) {
  const auto tail_alone = [](const Round& round) { return P99(SlowestRealtime(round.alone)); };
  *evaluation.mutable_baselines() = rounds[MedianPosition(rounds, tail_alone)].alone;
  for (const std::string& policy : policies) {
    *evaluation.add_results() = ResultOf(participants, policy, rounds);
  }
  for (const std::string& warning : Warnings(evaluation, rounds)) evaluation.add_warnings(warning);
  Recommend(evaluation);
}

v1::WorkerReport SlowestRealtime(const WorkerReports& workers) {
  const auto slowest = std::ranges::max_element(workers, {}, [](const v1::WorkerReport& worker) {
    return worker.class_() == v1::REALTIME ? P99(worker) : -1;
  });
  return slowest == workers.end() ? v1::WorkerReport() : *slowest;
}

uint64_t Dropped(const WorkerReports& workers) {
  uint64_t dropped = 0;
  for (const v1::WorkerReport& worker : workers) dropped += worker.dropped();
  return dropped;
}

std::string RatioText(double ratio) { return fmt::format("{:.{}f}×", ratio, ratio < 10 ? 2 : 0); }

std::string KeptText(double kept) { return fmt::format("{:.1f}%", 100 * kept); }

}  // namespace gpulane
