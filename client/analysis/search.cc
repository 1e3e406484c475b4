#include "client/analysis/search.h"

#include <algorithm>
#include <limits>
#include <set>

#include "client/analysis/noise.h"
#include "client/analysis/verdict.h"
#include "common/base/units.h"

namespace gpulane {
namespace {

constexpr int kMostFreshRuns = 4;
// No policy makes a job this much faster than it is alone.
constexpr double kHopeless = 1.25;

bool WorkersChoose(const std::string& policy) { return policy == "protect" || policy == "auto"; }

bool KeepsSmsFree(const std::string& policy) {
  return policy == "reserve" || policy == "pool" || WorkersChoose(policy);
}

std::string WorkOf(const Treatment& treatment) {
  std::string work;
  for (const Choice& choice : treatment.choices)
    work += choice.ChangesTheWork() ? choice.value + "\n" : "";
  return work;
}

// No worker reserves more than its limit.
double MostReserved(const Scenario& scenario, uint32_t sms) {
  double most = sms;
  for (const Participant& one : scenario.participants) {
    const auto limit = std::ranges::find(one.options, "limit", &Option::name);
    if (!one.realtime || limit == one.options.end()) continue;
    most = std::min(
        most, ParseShare(limit->value.value_or("")).value_or(Share()).SmsOf(static_cast<int>(sms)));
  }
  return most;
}

// A command's pool moves in steps of 8 SMs, and cannot shrink for a worker that comes later.
std::vector<std::vector<Choice>> UsualSteps(const Scenario& scenario, uint32_t sms) {
  const bool commands = std::ranges::any_of(
      scenario.participants, [](const Participant& one) { return !one.realtime && one.program; });
  const auto sharers = static_cast<uint32_t>(
      std::ranges::count(scenario.participants, true, &Participant::realtime));
  const auto text = [](uint32_t count) { return count == 0 ? "0" : fmt::format("{}sm", count); };
  std::vector<std::vector<Choice>> steps;
  if (commands && MostReserved(scenario, sms) >= 8)
    steps.push_back({{"reserve", text(8)}, {"headroom", text(0)}});
  for (const uint32_t count : {2, 4, 6, 8, 12, 16, 24, 32, 48, 64}) {
    if (2 * count * sharers > sms || count > MostReserved(scenario, sms) ||
        (commands && count % 8 != 0))
      continue;
    steps.push_back({{"reserve", text(count)}});
    if (commands) steps.back().push_back({"headroom", text(count * sharers)});
  }
  return steps;
}

// The longest first, since that leaves bulk the most of the gaps between a job's launches.
std::vector<std::vector<Choice>> SliceSteps() {
  std::vector<std::vector<Choice>> steps;
  for (const char* slice : {"1ms", "500us", "100us", "5us"})
    steps.push_back({{"bulk-slice", slice}});
  return steps;
}

class Searcher {
 public:
  Searcher(const std::vector<Staircase>& staircases, double target_us, const Measurer& measure)
      : target_us_(target_us), measure_(measure) {
    for (const Staircase& steps : staircases) climbs_.push_back({.steps = &steps});
  }

  absl::StatusOr<SearchResult> Run() {
    for (int fresh_runs = 0; fresh_runs < kMostFreshRuns; ++fresh_runs) {
      for (Climb& climb : climbs_) RETURN_IF_ERROR(Advance(climb));
      Climb* leader = Leader();
      if (leader == nullptr) break;
      ASSIGN_OR_RETURN(const SearchResult fresh, Try(*leader, leader->passed, /*afresh=*/true));
      if (fresh.met) return fresh;
      leader->result.reset();
    }
    return nearest_;
  }

 private:
  struct Climb {
    const Staircase* steps;
    size_t next = 0;  // The steps below this one are taken to fail.
    double ceiling = std::numeric_limits<double>::infinity();  // Of bulk kept, from there on.
    // The lowest step known to meet the target.
    std::optional<v1::PolicyResult> result;
    size_t passed = 0;

    double kept() const { return result ? result->bulk_kept() : -1; }
  };

  absl::StatusOr<SearchResult> Try(Climb& climb, size_t step, bool afresh) {
    SearchResult found{.treatment = climb.steps->at(step)};
    ASSIGN_OR_RETURN(found.result, measure_(found.treatment, afresh));
    const v1::PolicyResult& result = found.result;
    found.met = Sound(result) && result.p99_us() <= target_us_;
    if (found.met) {
      climb.result = result;
      climb.passed = step;
      return found;
    }
    climb.next = step + 1;
    if (Sound(result)) climb.ceiling = result.bulk_kept();
    if (result.has_p99_ratio() && result.p99_us() / result.p99_ratio() > kHopeless * target_us_)
      hopeless_.insert(WorkOf(found.treatment));
    const auto distance = [](const v1::PolicyResult& one) {
      return std::pair(!Sound(one), one.p99_us());
    };
    if (nearest_.result.runs().empty() || distance(result) < distance(nearest_.result))
      nearest_ = found;
    return found;
  }

  // Goes up in growing strides until a step meets the target, then halves the gap below that one.
  absl::Status Advance(Climb& climb) {
    for (size_t stride = 0;
         !hopeless_.contains(WorkOf(climb.steps->front())) && climb.next < climb.steps->size();
         ++stride) {
      const Climb* leader = Leader();
      if (leader != nullptr && climb.ceiling <= leader->kept() + kKeptResolution) break;
      if (climb.result && climb.next >= climb.passed) break;
      const size_t step = climb.result ? (climb.next + climb.passed) / 2
                                       : std::min(climb.next + std::min<size_t>(stride, 2),
                                                  climb.steps->size() - 1);
      RETURN_IF_ERROR(Try(climb, step, /*afresh=*/false).status());
    }
    return absl::OkStatus();
  }

  // Of those that leave bulk about the most, the one with the shortest tail.
  Climb* Leader() {
    const double most = std::ranges::max(climbs_, {}, &Climb::kept).kept();
    Climb* leader = nullptr;
    double shortest_us = std::numeric_limits<double>::infinity();
    for (Climb& climb : climbs_) {
      if (!climb.result || climb.kept() < most - kKeptResolution / 2 ||
          climb.result->p99_us() >= shortest_us)
        continue;
      leader = &climb;
      shortest_us = climb.result->p99_us();
    }
    return leader;
  }

  const double target_us_;
  const Measurer& measure_;
  std::vector<Climb> climbs_;
  SearchResult nearest_;
  std::set<std::string> hopeless_;  // Kinds of work that are too slow even alone.
};

}  // namespace

std::vector<Staircase> StaircasesOf(const Scenario& scenario, const Words& policies, uint32_t sms) {
  const bool swept = std::ranges::any_of(scenario.sweep, [](const std::vector<Choice>& axis) {
    return axis[0].option() == "reserve" || axis[0].option() == "bulk-slice" ||
           axis[0].name == "headroom";
  });
  const std::vector<std::vector<Choice>> usual = UsualSteps(scenario, sms);
  std::vector<Staircase> staircases;
  // The later policies protect more, and an early success spares the others' steps.
  for (auto policy = policies.rbegin(); policy != policies.rend(); ++policy) {
    for (const std::vector<Choice>& choices : Combinations(scenario.sweep)) {
      const bool preempts = *policy == "preempt";
      const bool stepped =
          !swept && sms > 0 && (preempts || (!usual.empty() && KeepsSmsFree(*policy)));
      // Each usual step has a --reserve, which keeps a worker from choosing to preempt.
      if (!stepped || WorkersChoose(*policy)) staircases.push_back({{*policy, choices}});
      if (!stepped) continue;
      Staircase& steps = staircases.emplace_back();
      for (const std::vector<Choice>& step : preempts ? SliceSteps() : usual) {
        steps.push_back({*policy, step});
        std::ranges::copy(choices, std::back_inserter(steps.back().choices));
      }
    }
  }
  return staircases;
}

absl::StatusOr<SearchResult> Search(const std::vector<Staircase>& staircases, double target_us,
                                    const Measurer& measure) {
  return Searcher(staircases, target_us, measure).Run();
}

}  // namespace gpulane
