#include "client/analysis/conclusion.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/analysis/noise.h"
#include "client/analysis/verdict.h"
#include "common/base/text.h"
#include "common/reports/deadlines.h"
#include "common/reports/report_text.h"
#include "common/reports/why_slow.h"

namespace gpulane {
namespace {

// What the coordinator's config cannot set, as "gpuworker --slice 4 for bulk".
Words WorkerAdvice(const Scenario& scenario, const Treatment& treatment) {
  Words advice;
  for (const Choice& choice : treatment.choices) {
    // The coordinator's reserve is only for workers that say nothing of their share.
    const bool named_by_a_worker =
        std::ranges::any_of(scenario.participants, [](const Participant& one) {
          return one.realtime && std::ranges::any_of(one.options, [](const Option& option) {
                   return option.name == "reserve" || option.name == "limit";
                 });
        });
    // The trial's own --reserve kept a command inside MPS, which the coordinator's does not.
    if (choice.name == "reserve" && !named_by_a_worker &&
        std::ranges::any_of(scenario.participants,
                            [](const Participant& one) { return one.realtime && one.program; }))
      advice.emplace_back("--preempt off for realtime");
    if (choice.name == "headroom" || (choice.name == "reserve" && !named_by_a_worker)) continue;
    const size_t dot = choice.name.rfind('.');
    advice.push_back(
        Printable(fmt::format("--{} {} for {}", choice.option(), choice.value,
                              dot == std::string::npos ? "realtime" : choice.name.substr(0, dot))));
  }
  return advice;
}

const char* RemedyFor(const v1::SlowJob& slow, bool command) {
  switch (slow.cause()) {
    case v1::SlowJob::QUEUED_IN_PROGRAM:
      return "it gets requests faster than it serves them, so batch or shorten them, or send fewer";
    case v1::SlowJob::HOST_LATE:
    case v1::SlowJob::OBSERVING:
      return command ? "give it CPUs of its own, with --cpus"
                     : "give it a CPU of its own, with --cpus and --sched fifo";
    default:
      return slow.on_device().empty() && slow.cause() == v1::SlowJob::RUNNING
                 ? "shorten the job, or give it more SMs"
                 : "shorten bulk's kernels (--slice), or announce its jobs (--notice on)";
  }
}

// What another measurement might turn the other way. Empty if nothing.
std::string Doubts(const v1::Tuning& tuning) {
  const v1::PolicyResult& best = tuning.best();
  const double target_us = tuning.target_p99_us();
  const auto nearly_met = [&](const v1::PolicyResult& trial) {
    return Sound(trial) && trial.p99_us() > target_us &&
           trial.p99_us() / NoiseOfOneRun(trial).down <= target_us;
  };
  std::string doubt;
  if (SeesOnlyBursts(best)) return doubt;
  if (nearly_met(best)) doubt = "It cannot tell whether that would meet the target another time";
  if (tuning.met() && best.p99_us() * NoiseOfOneRun(best).up > target_us)
    doubt = "It cannot tell whether that meets the target every time";
  const v1::PolicyResult* cheaper = nullptr;
  for (const v1::PolicyResult& trial : tuning.trials().results()) {
    if (tuning.met() && nearly_met(trial) && ClearlyKeepsMore(trial, best) &&
        (cheaper == nullptr || trial.bulk_kept() > cheaper->bulk_kept()))
      cheaper = &trial;
  }
  if (cheaper != nullptr) {
    doubt = fmt::format("It cannot tell whether {}, with bulk keeping {}, would do as well",
                        LabelOf(*cheaper), KeptText(cheaper->bulk_kept()));
  }
  return doubt.empty() ? ""
                       : " " + doubt +
                             ", as its p99 is within the noise of the target; to find out, tune "
                             "with a longer --duration or load.";
}

std::string WhyUnmet(const Scenario& scenario, const v1::Tuning& tuning) {
  const v1::Evaluation& trials = tuning.trials();
  const v1::PolicyResult& best = tuning.best();
  if (!best.has_p99_us()) return "too few jobs finished for a p99; lengthen --duration or the load";
  if (const double alone_us = best.has_p99_ratio() ? best.p99_us() / best.p99_ratio() : 0;
      alone_us > tuning.target_p99_us()) {
    return fmt::format(
        "with the device to itself its p99 is {} already; shorten the job, or see `gpuworker "
        "--launch`",
        TimeCell(true, alone_us));
  }
  if (!Sound(best)) return "every setting dropped jobs, or was not in force; see the notes";
  const v1::WorkerReport worker = SlowestRealtime(best.workers());
  const double run_us = worker.run_time().p50_us();
  const double run_alone_us = SlowestRealtime(trials.baselines()).run_time().p50_us();
  const double excess_us = best.p99_us() - tuning.target_p99_us();
  if (run_alone_us > 0 && run_us - run_alone_us >= excess_us) {
    const v1::Clocks& clocks = best.runs(0).clocks();
    return fmt::format("beside bulk the job itself runs for {} in place of {}, {}",
                       TimeCell(true, run_us), TimeCell(true, run_alone_us),
                       clocks.throttled_by().empty()
                           ? "as it shares memory bandwidth, or has too few SMs"
                           : fmt::format("with the clock down to {} MHz ({})", clocks.lowest_mhz(),
                                         fmt::join(clocks.throttled_by(), ", ")));
  }
  if (worker.own_metric()) return "the program's own metric does not say why";
  if (worker.slowest().empty()) return "gpulane saw none of its jobs, and so cannot say why";
  const v1::SlowJob& slow = worker.slowest(worker.slowest_size() / 2);
  const bool command = std::ranges::any_of(scenario.participants, [&](const Participant& one) {
    return one.name == worker.name() && one.program;
  });
  return fmt::format("of a slow job, {}; {}", WhySlow(slow), RemedyFor(slow, command));
}

std::string FiguresText(const v1::PolicyResult& result) {
  return fmt::format("{}p99 {}, with bulk keeping {}", SeesOnlyBursts(result) ? "burst " : "",
                     TimeCell(result.has_p99_us(), result.p99_us()), KeptText(result.bulk_kept()));
}

}  // namespace

bool WithdrawIfOnlyBursts(v1::Tuning& tuning) {
  if (!tuning.met() || !SeesOnlyBursts(tuning.best())) return false;
  tuning.set_met(false);
  tuning.clear_config();
  tuning.set_conclusion(fmt::format(
      "Cannot tell whether any setting holds p99 to {}: only bursts were seen, and a request can "
      "be late while each of its bursts is on time. To find out, {}, or {}. The best for bursts "
      "was {}: {}.",
      TimeCell(true, tuning.target_p99_us()), kGiveOwnMetric, kMarkRequests, LabelOf(tuning.best()),
      FiguresText(tuning.best())));
  return true;
}

void Conclude(const Scenario& scenario, const SearchResult& searched, v1::Tuning& tuning) {
  const v1::PolicyResult& best = *tuning.mutable_best() = searched.result;
  tuning.set_met(searched.met);
  if (WithdrawIfOnlyBursts(tuning)) return;
  const std::string target = TimeCell(true, tuning.target_p99_us());
  const std::string figures = FiguresText(best);
  if (!searched.met) {
    tuning.set_conclusion(
        fmt::format("No setting held p99 to {}. The nearest was {}: {}. The reason: {}.{}", target,
                    LabelOf(best), figures, WhyUnmet(scenario, tuning), Doubts(tuning)));
    return;
  }
  const Words advice = WorkerAdvice(scenario, searched.treatment);
  const std::string also =
      advice.empty() ? "" : fmt::format("Give gpuworker {}.", Join(advice, ", and "));
  tuning.set_conclusion(Trim(fmt::format("Use {}. In a fresh run it gave {}; the target is {}. {}",
                                         LabelOf(best), figures, target, also)) +
                        Doubts(tuning));

  const v1::Evaluation& trials = tuning.trials();
  std::string config = fmt::format("{}{}{}:\n# {}.\n{}policy = \"{}\"\n", kConfigHeading,
                                   Printable(trials.device_name()),
                                   trials.cpu_figures() ? ", so these are CPU figures" : "",
                                   figures, also.empty() ? "" : "# " + also + "\n", best.policy());
  for (const char* name : {"reserve", "headroom"}) {
    if (const std::string value = searched.treatment.ValueOf(name); !value.empty())
      config += fmt::format("{} = \"{}\"\n", name, value);
  }
  tuning.set_config(config);
}

}  // namespace gpulane
