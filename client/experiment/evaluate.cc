#include "client/experiment/evaluate.h"

#include "client/analysis/conclusion.h"
#include "client/analysis/recommendation.h"
#include "client/experiment/bench.h"
#include "common/reports/grant_text.h"

namespace gpulane {

absl::StatusOr<v1::Evaluation> Evaluate(const Address& address, const Venue& venue,
                                        const Scenario& scenario) {
  ASSIGN_OR_RETURN(Bench bench, Bench::Open(address, venue, scenario));
  std::vector<Treatment> treatments;
  std::vector<Series> measured;
  for (const std::string& policy : bench.policies()) {
    for (const std::vector<Choice>& choices : Combinations(scenario.sweep)) {
      treatments.push_back({policy, choices});
      measured.push_back({treatments.back()});
    }
  }
  Progress progress(scenario.repeats * (bench.BaselineRuns(treatments) + treatments.size()));
  for (size_t round = 0; round < scenario.repeats; ++round) {
    bench.ForgetBaselines();
    // Each round begins elsewhere, so that a card that warms up favours none.
    const size_t first = round * std::max<size_t>(1, measured.size() / scenario.repeats);
    for (size_t i = 0; i < measured.size(); ++i) {
      Series& series = measured[(first + i) % measured.size()];
      ASSIGN_OR_RETURN(series.trials.emplace_back(),
                       bench.Run(series.treatment, scenario.duration_ns, progress));
    }
  }
  v1::Evaluation evaluation = bench.Summary(measured);
  Recommend(evaluation);
  return evaluation;
}

absl::StatusOr<v1::Tuning> Tune(const Address& address, const Venue& venue,
                                const Scenario& scenario, int64_t target_ns) {
  ASSIGN_OR_RETURN(Bench bench, Bench::Open(address, venue, scenario));
  Progress progress(0);
  std::vector<Series> measured;
  const auto measure = [&](const Treatment& treatment,
                           bool afresh) -> absl::StatusOr<v1::PolicyResult> {
    if (afresh) bench.ForgetBaselines();
    ASSIGN_OR_RETURN(Trial trial,
                     bench.Run(treatment, scenario.duration_ns * (afresh ? 2 : 1), progress));
    measured.push_back({treatment, {std::move(trial)}});
    return ResultOf(measured.back());
  };
  v1::Tuning tuning;
  tuning.set_format_version(1);
  tuning.set_target_p99_us(static_cast<double>(target_ns) / kMicrosecond);
  const uint32_t sms = bench.device().uuid() == kHostDevice ? 0 : bench.device().sms();
  ASSIGN_OR_RETURN(
      const SearchResult searched,
      Search(StaircasesOf(scenario, bench.policies(), sms), tuning.target_p99_us(), measure));
  *tuning.mutable_trials() = bench.Summary(measured);
  Conclude(scenario, searched, tuning);
  return tuning;
}

}  // namespace gpulane
