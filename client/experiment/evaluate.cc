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

// One worker of each kind.
std::vector<Participant> Baselines(std::vector<Participant> participants) {
  std::erase_if(participants, [](const Participant& one) { return one.kind != one.name; });
  for (Participant& participant : participants) {
    // Slicing is a means of protection, so what it costs counts against the policy.
    if (!participant.realtime)
      participant.options.insert(participant.options.end(), {"--slice", "1"});
  }
  return participants;
}

}  // namespace

absl::StatusOr<v1::Evaluation> Evaluate(const Address& address, const Scenario& scenario) {
  ASSIGN_OR_RETURN(const std::vector<Participant> participants, ParticipantsOf(scenario));
  for (const Participant& participant : participants) RETURN_IF_ERROR(CheckOptions(participant));
  ASSIGN_OR_RETURN(const std::unique_ptr<Testbed> testbed, Testbed::Open(address, scenario));
  ASSIGN_OR_RETURN(const auto policies, ChoosePolicies(testbed->connection(), scenario.policies));

  // A policy that cannot work here should say so before anything is measured.
  for (const std::string& policy : policies) {
    RETURN_IF_ERROR(Prefixed("leave " + policy + " out of --policies, or mend this",
                             testbed->SetPolicy(policy)));
  }

  const std::vector<Participant> baselines = Baselines(participants);
  Progress progress(scenario.repeats * (baselines.size() + policies.size()));
  std::vector<Round> rounds(scenario.repeats);
  for (Round& round : rounds) {
    for (const Participant& baseline : baselines) {
      progress.BeginStep(baseline.name + " alone");
      ASSIGN_OR_RETURN(const WorkerReports alone,
                       testbed->Measure(kBaselinePolicy, {&baseline, 1}, progress));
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
