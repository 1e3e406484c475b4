#include "client/analysis/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "client/analysis/statistics.h"
#include "common/base/text.h"
#include "common/reports/deadlines.h"

namespace gpulane {
namespace {

constexpr double kUnknown = std::numeric_limits<double>::infinity();
// With fewer, a p99 rests on under 20 slow jobs.
constexpr uint64_t kJobsForP99 = 2000;
constexpr double kImplausiblyKept = 1.1;

double P99(const v1::WorkerReport& worker) {
  return worker.latency().has_p99_us() ? worker.latency().p99_us() : kUnknown;
}

double Ratio(const v1::Run& run) { return run.has_p99_ratio() ? run.p99_ratio() : kUnknown; }

// A busy program's bursts say nothing of how much it does.
double Throughput(const v1::WorkerReport& worker) {
  return worker.unit() == v1::BURST ? worker.launches_per_second() : worker.jobs_per_second();
}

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

void AddExtremes(const WorkerReports& workers, v1::Run& run) {
  bool max_known = true;
  bool misses_known = true;
  for (const v1::WorkerReport& worker : workers) {
    if (worker.class_() != v1::REALTIME) continue;
    max_known = max_known && worker.latency().has_max_us();
    run.set_max_us(std::max(run.max_us(), worker.latency().max_us()));
    if (worker.deadline_us() <= 0) continue;
    const uint64_t due = worker.jobs() + worker.dropped() + worker.unfinished();
    misses_known = misses_known && due > 0 && worker.deadline_unchecked().empty();
    if (!misses_known) continue;
    run.set_missed(std::max(
        run.missed(), static_cast<double>(worker.deadline_misses()) / static_cast<double>(due)));
  }
  if (!max_known) run.clear_max_us();
  if (!misses_known) run.clear_missed();
}

// Each bulk worker is set against one of its kind with the GPU to itself: several without MPS would
// take turns, which would lower the baseline and flatter every policy. Those that share the SMs are
// summed, as are those that share the copy engine, and the two sums are averaged.
v1::Run Score(const Trial& trial) {
  double worst_ratio = 0;
  double kept = 0;
  std::set<bool> resources;
  for (const v1::WorkerReport& shared : trial.together) {
    const v1::WorkerReport& baseline = Named(trial.alone, shared.name());
    if (shared.class_() == v1::REALTIME) {
      const bool known = P99(baseline) != kUnknown && P99(baseline) > 0;
      worst_ratio = std::max(worst_ratio, known ? P99(shared) / P99(baseline) : kUnknown);
    } else {
      resources.insert(shared.workload() == "copy");
      if (Throughput(baseline) > 0) kept += Throughput(shared) / Throughput(baseline);
    }
  }
  v1::Run run;
  if (worst_ratio != kUnknown) run.set_p99_ratio(worst_ratio);
  if (const double p99_us = P99(SlowestRealtime(trial.together)); p99_us != kUnknown)
    run.set_p99_us(p99_us);
  run.set_bulk_kept(kept / static_cast<double>(resources.size()));
  run.set_dropped(Dropped(trial.together));
  run.set_in_force(std::ranges::all_of(trial.together, [](const v1::WorkerReport& worker) {
    return worker.not_in_force().empty();
  }));
  AddExtremes(trial.together, run);
  if (trial.clocks.highest_mhz() > 0) *run.mutable_clocks() = trial.clocks;
  return run;
}

void AddConfidence(v1::PolicyResult& result) {
  const std::vector<double> kept = Kept(result);
  if (const std::optional<double> margin = Margin(kept)) {
    result.mutable_bulk_kept_confidence()->set_low(std::max(0.0, Mean(kept) - *margin));
    result.mutable_bulk_kept_confidence()->set_high(Mean(kept) + *margin);
  }
  std::vector<double> logs;
  for (const v1::Run& run : result.runs()) logs.push_back(std::log(Ratio(run)));
  if (const std::optional<double> margin = Margin(logs); margin && std::isfinite(*margin)) {
    result.mutable_p99_ratio_confidence()->set_low(std::exp(Mean(logs) - *margin));
    result.mutable_p99_ratio_confidence()->set_high(std::exp(Mean(logs) + *margin));
  }
}

bool DroppedAny(const v1::PolicyResult& result) {
  return std::ranges::any_of(result.runs(), [](const v1::Run& run) { return run.dropped() > 0; });
}

void AddResultWarnings(const v1::Evaluation& evaluation, std::vector<std::string>& warnings) {
  std::vector<std::string> implausible;
  std::vector<std::string> dropping;
  for (const v1::PolicyResult& result : evaluation.results()) {
    if (result.bulk_kept() > kImplausiblyKept) implausible.push_back(LabelOf(result));
    if (DroppedAny(result)) dropping.push_back(LabelOf(result));
  }
  if (!implausible.empty()) {
    warnings.push_back(
        fmt::format("under {}, bulk did more than alone, so one worker does not fill the device, "
                    "or the runs are noisy",
                    Listed(implausible)));
  }
  if (dropping.empty()) return;
  warnings.push_back(
      fmt::format("{} could not keep up and dropped jobs, so the latency shows the queue's length",
                  Listed(dropping)));
}

// A program that gives its own p99 does not say of how many jobs.
bool CountsItsJobs(const v1::WorkerReport& worker) {
  return worker.latency().count() > 0 || !worker.latency().has_p99_us();
}

bool FinishedNothing(const v1::WorkerReport& worker) {
  return Throughput(worker) == 0 && worker.latency().count() == 0 && !worker.latency().has_p99_us();
}

std::vector<std::string> Warnings(const v1::Evaluation& evaluation,
                                  std::span<const Series> measured) {
  std::set<std::string> doubts;
  std::map<std::string, std::set<std::string>> lapses;  // The runs that had each.
  uint64_t fewest_jobs = kJobsForP99;
  const auto inspect = [&](const std::string& label, const WorkerReports& workers) {
    for (const v1::WorkerReport& worker : workers) {
      if (worker.class_() == v1::REALTIME && CountsItsJobs(worker)) {
        fewest_jobs = std::min(fewest_jobs, worker.jobs() + worker.dropped());
      }
      for (const std::string& cause : worker.not_in_force()) lapses[cause].insert(label);
    }
  };
  for (const Series& series : measured) {
    for (const Trial& trial : series.trials) {
      inspect("the baseline", trial.alone);
      inspect(series.treatment.policy, trial.together);
      for (const v1::WorkerReport& worker : trial.alone) {
        if (FinishedNothing(worker))
          doubts.insert(
              worker.name() +
              " finished no job even alone; raise --duration, or give a command a metric");
      }
    }
  }
  for (const auto& [cause, labels] : lapses) {
    doubts.insert(fmt::format("{} {} not always in force ({})",
                              Listed({labels.begin(), labels.end()}),
                              labels.size() == 1 ? "was" : "were", cause));
  }
  std::vector<std::string> warnings(doubts.begin(), doubts.end());
  if (fewest_jobs < kJobsForP99) {
    warnings.push_back(
        fmt::format("a p99 from {} is rough; lengthen --duration or the load, to get {}",
                    Counted(fewest_jobs, SeesOnlyBursts(evaluation.results(0)) ? "burst" : "job"),
                    WithCommas(kJobsForP99)));
  }
  AddResultWarnings(evaluation, warnings);
  return warnings;
}

}  // namespace

v1::PolicyResult ResultOf(const Series& series) {
  v1::PolicyResult result;
  result.set_policy(series.treatment.policy);
  for (const std::string& setting : series.treatment.Settings()) result.add_settings(setting);
  for (const Trial& trial : series.trials) *result.add_runs() = Score(trial);
  const auto median = [&](auto key) {
    return result.runs(static_cast<int>(MedianPosition(result.runs(), key)));
  };
  *result.mutable_workers() = series.trials[MedianPosition(result.runs(), Ratio)].together;
  if (const v1::Run run = median(Ratio); run.has_p99_ratio()) result.set_p99_ratio(run.p99_ratio());
  if (const v1::Run run =
          median([](const v1::Run& one) { return one.has_p99_us() ? one.p99_us() : kUnknown; });
      run.has_p99_us())
    result.set_p99_us(run.p99_us());
  result.set_bulk_kept(median([](const v1::Run& one) { return -one.bulk_kept(); }).bulk_kept());
  AddConfidence(result);
  return result;
}

void Judge(std::span<const Series> measured, v1::Evaluation& evaluation) {
  const auto tail_alone = [](const Trial& trial) { return P99(SlowestRealtime(trial.alone)); };
  const std::vector<Trial>& first = measured[0].trials;
  const Trial& middle = first[MedianPosition(first, tail_alone)];
  *evaluation.mutable_baselines() = middle.alone;
  if (tail_alone(middle) != kUnknown) evaluation.set_alone_p99_us(tail_alone(middle));
  for (const Series& series : measured) *evaluation.add_results() = ResultOf(series);
  for (const std::string& warning : Warnings(evaluation, measured))
    evaluation.add_warnings(warning);
}

bool SeesOnlyBursts(const v1::PolicyResult& result) {
  return std::ranges::any_of(result.workers(), OnlyBursts);
}

bool Sound(const v1::PolicyResult& result) {
  return result.has_p99_us() && !DroppedAny(result) &&
         std::ranges::all_of(result.runs(), &v1::Run::in_force);
}

std::vector<double> LogTails(const v1::PolicyResult& result) {
  std::vector<double> logs;
  for (const v1::Run& run : result.runs()) {
    if (run.p99_us() > 0) logs.push_back(std::log(run.p99_us()));
  }
  return logs;
}

std::vector<double> Kept(const v1::PolicyResult& result) {
  std::vector<double> kept;
  for (const v1::Run& run : result.runs()) kept.push_back(run.bulk_kept());
  return kept;
}

std::vector<int> BestTradeOffs(const v1::Evaluation& evaluation) {
  std::vector<int> ranked;
  for (int i = 0; i < evaluation.results_size(); ++i) {
    if (Sound(evaluation.results(i))) ranked.push_back(i);
  }
  std::ranges::sort(ranked, {}, [&](int i) {
    return std::pair(evaluation.results(i).p99_us(), -evaluation.results(i).bulk_kept());
  });
  std::vector<int> best;
  for (const int i : ranked) {
    if (best.empty() ||
        evaluation.results(i).bulk_kept() > evaluation.results(best.back()).bulk_kept())
      best.push_back(i);
  }
  return best;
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

std::string LabelOf(const v1::PolicyResult& result) {
  if (result.settings().empty()) return result.policy();
  return fmt::format("{} ({})", result.policy(), fmt::join(result.settings(), ", "));
}

std::string RatioText(double ratio) { return fmt::format("{:.{}f}×", ratio, ratio < 10 ? 2 : 0); }

std::string KeptText(double kept) { return fmt::format("{:.1f}%", 100 * kept); }

}  // namespace gpulane
