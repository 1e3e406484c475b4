#include "client/experiment/evaluate.h"

#include <algorithm>

#include "client/experiment/testbed.h"
#include "common/grant_text.h"
#include "common/units.h"

namespace gpulane {
namespace {

// The baselines are taken without MPS.
constexpr const char* kBaselinePolicy = "timeslice";

absl::StatusOr<std::vector<std::string>> ChoosePolicies(const Connection& connection,
                                                        const std::vector<std::string>& asked) {
  ASSIGN_OR_RETURN(const v1::Policies policies, connection.GetPolicy());
  std::vector<std::string> known;
  for (const v1::Policy& policy : policies.available()) known.push_back(policy.name());
  if (asked.empty()) return known;
  std::vector<std::string> chosen;
  for (const std::string& name : asked) {
    const absl::StatusOr<size_t> found = ParseChoice(name, known);
    if (!found.ok()) return Prefixed("--policies", found.status());
    if (std::ranges::count(chosen, known[*found]) == 0) chosen.push_back(known[*found]);
  }
  return chosen;
}

// Each kind of realtime worker by itself, then one bulk worker of each kind together.
std::vector<std::vector<Participant>> BaselineGroups(const std::vector<Participant>& participants) {
  std::vector<std::vector<Participant>> groups;
  std::vector<Participant> bulk;
  for (const Participant& participant : participants) {
    if (participant.kind != participant.name) continue;
    (participant.realtime ? groups.emplace_back() : bulk).push_back(participant);
    // Slicing is a means of protection, so what it costs counts against the policy.
    if (!participant.realtime)
      bulk.back().options.insert(bulk.back().options.end(), {"--slice", "1"});
  }
  groups.push_back(std::move(bulk));
  return groups;
}

}  // namespace

absl::StatusOr<v1::Evaluation> Evaluate(const Address& address, const Scenario& scenario) {
  ASSIGN_OR_RETURN(const std::vector<Participant> participants, ParticipantsOf(scenario));
  for (const Participant& participant : participants) RETURN_IF_ERROR(CheckOptions(participant));
  ASSIGN_OR_RETURN(const std::unique_ptr<Testbed> testbed, Testbed::Open(address, scenario));
  ASSIGN_OR_RETURN(const auto policies, ChoosePolicies(testbed->connection(), scenario.policies));

  const auto groups = BaselineGroups(participants);
  Progress progress(scenario.repeats * (groups.size() + policies.size()));
  std::vector<Round> rounds(scenario.repeats);
  for (Round& round : rounds) {
    for (const std::vector<Participant>& group : groups) {
      progress.BeginStep(group[0].realtime ? "realtime alone" : "bulk alone");
      ASSIGN_OR_RETURN(const WorkerReports alone,
                       testbed->Measure(kBaselinePolicy, group, progress));
      round.alone.MergeFrom(alone);
    }
    for (const std::string& policy : policies) {
      progress.BeginStep("both under " + policy);
      ASSIGN_OR_RETURN(round.by_policy[policy], testbed->Measure(policy, participants, progress));
    }
  }

  v1::Evaluation evaluation;
  evaluation.set_format_version(1);
  evaluation.set_cpu_figures(testbed->device().uuid() == kHostDevice);
  evaluation.set_device_name(testbed->device().name());
  evaluation.mutable_realtime()->Add(scenario.realtime.begin(), scenario.realtime.end());
  evaluation.mutable_bulk()->Add(scenario.bulk.begin(), scenario.bulk.end());
  evaluation.set_seconds(static_cast<double>(scenario.duration_ns) / kSecond);
  Judge(participants, policies, rounds, evaluation);
  return evaluation;
}

}  // namespace gpulane
