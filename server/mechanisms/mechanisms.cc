#include "server/mechanisms/mechanisms.h"

namespace gpulane {
namespace {

using Needs = GrantPart::Needs;

std::vector<const Mechanism*> MechanismsOf(const DeviceInfo& device) {
  if (device.capacity.host()) return {&HostMechanism(), &AgentMechanism()};
  return {&MpsMechanism(),    &AgentMechanism(),  &PoolMechanism(),
          &MemoryMechanism(), &SlicesMechanism(), &GateMechanism()};
}

// For each need that is not met, why.
std::map<Needs, std::string> UnmetNeeds(const DeviceInfo& device, const ShareEvidence& command) {
  std::map<Needs, std::string> unmet;
  if (!command.claim.job.preload()) unmet[Needs::kPreload] = "--no-preload";
  for (const ProcessEvidence& process : command.processes) {
    for (const Mechanism* mechanism : MechanismsOf(device)) {
      const Finding::Kind kind = mechanism->Verify(command, process).value_or(Finding()).kind();
      if (kind == Finding::NOT_IN_MPS)
        unmet[Needs::kMps] = fmt::format("process {} is not an MPS client", process.pid);
      if (kind == Finding::NO_PRELOAD || kind == Finding::TOO_MANY_PROCESSES) {
        unmet[Needs::kPool] = unmet[Needs::kPreload] =
            fmt::format("the preload library did not take hold in process {}", process.pid);
      }
    }
    if (!process.report || process.report->problem().empty()) continue;
    constexpr std::array kOfPart = {Needs::kPreload, Needs::kPool, Needs::kMps};
    unmet[kOfPart.at(static_cast<size_t>(process.report->problem_part()) % kOfPart.size())] =
        fmt::format("process {} {}", process.pid, process.report->problem());
  }
  if (!command.claim.linked) {
    unmet[Needs::kMarkedJobs] = "on the host device it needs marked jobs";
    if (unmet.contains(Needs::kPreload))
      unmet[Needs::kSupervisor] = unmet[Needs::kAgent] = unmet[Needs::kPreload];
  }
  if (!command.supervised) unmet[Needs::kSupervisor] = "its gpuworker has ended";
  return unmet;
}

}  // namespace

Environment VariablesFor(const DeviceInfo& device, const v1::Grant& grant) {
  Environment variables;
  for (const Mechanism* mechanism : MechanismsOf(device))
    mechanism->AddVariables(grant, device, variables);
  return variables;
}

Findings VerifyShare(const DeviceInfo& device, const ShareEvidence& share) {
  Findings lapses;
  for (const ProcessEvidence& process : share.processes) {
    for (const Mechanism* mechanism : MechanismsOf(device)) {
      const std::optional<Finding> lapse = mechanism->Verify(share, process);
      if (!lapse) continue;
      lapses.push_back(*lapse);
      break;
    }
  }
  return lapses;
}

Findings VerifyDevice(const DeviceInfo& device, const Policy& policy, const DeviceHealth& health) {
  Findings lapses;
  for (const Mechanism* mechanism : MechanismsOf(device)) {
    if (const std::optional<Finding> lapse = mechanism->VerifyDevice(policy, health))
      lapses.push_back(*lapse);
  }
  return lapses;
}

void DescribeParts(const DeviceInfo& device, const ShareEvidence& command,
                   v1::WorkerStatus& status) {
  const std::map<Needs, std::string> unmet = UnmetNeeds(device, command);
  for (const Mechanism* mechanism : MechanismsOf(device)) {
    for (const auto& [name, needs] : mechanism->PartsOf(command)) {
      const auto why = unmet.find(needs);
      why == unmet.end() ? status.add_enforced(name)
                         : status.add_not_enforced(fmt::format("{} ({})", name, why->second));
    }
  }
}

}  // namespace gpulane
