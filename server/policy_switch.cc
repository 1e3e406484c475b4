#include "server/policy_switch.h"

#include <future>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/cli/command_line.h"
#include "common/os/wait.h"

namespace gpulane {
namespace {

std::vector<size_t> DevicesWithoutExperiment(Workers& workers) {
  return workers.Peek([](WorkerTable& table) {
    std::vector<size_t> positions;
    for (size_t i = 0; i < table.gpus().size(); ++i) {
      if (table.gpus()[i].experiment.empty()) positions.push_back(i);
    }
    return positions;
  });
}

bool Idle(Workers& workers, size_t device) {
  return workers.With([&](WorkerTable& table) { return table.gpus()[device].shares().empty(); });
}

absl::Status StartMps(Workers& workers, const std::vector<size_t>& devices) {
  std::vector<std::future<absl::Status>> starts;
  starts.reserve(devices.size());
  for (const size_t i : devices)
    starts.push_back(std::async(std::launch::async, &Device::StartMps, &workers.device(i)));
  absl::Status outcome;
  for (std::future<absl::Status>& start : starts) outcome.Update(start.get());
  return outcome;
}

}  // namespace

Policy PolicySwitch::policy() const {
  const MutexLock lock(policy_mutex_);
  return policy_;
}

absl::Status PolicySwitch::Start() {
  const MutexLock change(change_mutex_);
  const Policy first = policy();
  const size_t workers = workers_.Count(AnyWorker);
  std::vector<size_t> idle;
  for (size_t i = 0; i < workers_.devices(); ++i) {
    Device& device = workers_.device(i);
    if (Idle(workers_, i) && device.health().mps.state != v1::MPS_DEGRADED) {
      idle.push_back(i);
    } else if (const absl::Status started = first.mps ? device.StartMps() : absl::OkStatus();
               !started.ok()) {
      // Running workers need a coordinator all the more when their MPS is sick.
      device.KeepTryingMps(started);
    }
  }
  if (const auto applied = Apply(idle, first); !applied.ok() && workers == 0) {
    ReleaseDevices();
    if (memory_.chosen().empty()) return applied.status();
    return Failed("{}\n`gpuctl policy set` chose the {} policy; for another, give a new --policy",
                  Message(applied.status()), first.name);
  } else if (!applied.ok()) {
    for (const size_t i : idle) workers_.device(i).KeepTryingMps(applied.status());
  }
  workers_.With([&](WorkerTable& table) {
    for (GpuShares& gpu : table.gpus()) gpu.SetPolicy(first);
  });
  NoteStart(workers);
  memory_.RenewFile();
  return absl::OkStatus();
}

void PolicySwitch::NoteStart(size_t workers) {
  const std::string name(policy().name);
  EventLog& events = workers_.store().events();
  events.Note(
      v1::Event::COORDINATOR, "", "",
      fmt::format("version {} has started, and taken over {}{}", Version(),
                  Counted(workers, "worker"),
                  memory_.chosen() == name
                      ? fmt::format(", with the {} policy that `gpuctl policy set` chose", name)
                      : ""));
  if (!memory_.replaced().empty()) {
    events.Note(v1::Event::POLICY, "", "",
                fmt::format("the policy is now {}, as --policy has changed (it was {})", name,
                            memory_.replaced()));
  }
}

absl::StatusOr<std::vector<std::string>> PolicySwitch::Apply(const std::vector<size_t>& devices,
                                                             const Policy& policy) {
  if (closed_) return Refused("the coordinator is shutting down");
  if (policy.mps) RETURN_IF_ERROR(StartMps(workers_, devices));
  std::vector<std::string> restarted;
  for (const size_t i : devices) {
    std::ranges::move(
        workers_.With([&](WorkerTable& table) { return table.gpus()[i].SetPolicy(policy); }),
        std::back_inserter(restarted));
    // Under workers, MPS is left to idle until they have gone: one may be about to attach.
    if (!policy.mps && Idle(workers_, i)) workers_.device(i).StopMps().IgnoreError();
  }
  return restarted;
}

absl::StatusOr<v1::PolicyChange> PolicySwitch::Set(const std::string& name) {
  ASSIGN_OR_RETURN(const Policy chosen, FindPolicy(name));
  const MutexLock change(change_mutex_);
  ASSIGN_OR_RETURN(const auto restarted, Apply(DevicesWithoutExperiment(workers_), chosen));
  const bool saved = memory_.Remember(chosen.name);
  v1::PolicyChange result;
  result.set_policy(chosen.name);
  result.mutable_restarted()->Add(restarted.begin(), restarted.end());
  workers_.Peek([&](const WorkerTable& table) {
    for (const Worker* worker : table.Select(&Worker::command))
      result.add_unchanged(worker->name());
  });
  const MutexLock lock(policy_mutex_);
  result.set_previous(std::exchange(policy_, chosen).name);
  workers_.store().events().Note(
      v1::Event::POLICY, "", "",
      fmt::format("the policy is now {} (it was {})", chosen.name, result.previous()));
  if (saved) return result;
  return Failed(
      "the policy is now {}, but a restart would undo that until the state directory or /dev/shm "
      "has room",
      chosen.name);
}

void PolicySwitch::Tend(bool renew) {
  if (!change_mutex_.try_lock()) return;
  if (renew) memory_.RenewFile();
  for (const size_t i : policy().mps ? std::vector<size_t>() : DevicesWithoutExperiment(workers_)) {
    const MpsHealth mps = workers_.device(i).health().mps;
    if (mps.state == v1::MPS_READY && mps.census.clients.empty() && Idle(workers_, i))
      workers_.device(i).StopMps().IgnoreError();
  }
  change_mutex_.unlock();
}

absl::Status PolicySwitch::Override(size_t device, const Policy& policy) {
  const MutexLock change(change_mutex_);
  return Apply({device}, policy).status();
}

void PolicySwitch::EndOverride(size_t device) {
  const MutexLock change(change_mutex_);
  const Policy restored = policy();
  if (const auto applied = Apply({device}, restored); !applied.ok() && !closed_)
    workers_.device(device).KeepTryingMps(applied.status());
  workers_.With([&](WorkerTable& table) {
    table.gpus()[device].SetPolicy(restored);
    table.gpus()[device].experiment.clear();
  });
}

absl::Status PolicySwitch::ShutDown() {
  const MutexLock change(change_mutex_);
  for (size_t i = 0; i < workers_.devices(); ++i) {
    if (absl::Status stopped = workers_.device(i).StopMps(); !stopped.ok()) {
      Apply(DevicesWithoutExperiment(workers_), policy()).IgnoreError();
      return stopped;
    }
  }
  Close();
  return absl::OkStatus();
}

void PolicySwitch::Release() {
  const MutexLock change(change_mutex_);
  ReleaseDevices();
}

void PolicySwitch::ReleaseDevices() {
  workers_.store().events().Flush();
  WaitUntil([&] { return workers_.AllRetired(); }, 4 * kSecond);
  for (size_t i = 0; i < workers_.devices(); ++i) {
    Device& device = workers_.device(i);
    if (device.health().mps.daemon == 0) continue;
    const absl::Status stopped =
        Idle(workers_, i) ? device.StopMps() : Failed("{} has workers", device.info().Label());
    if (stopped.ok()) continue;
    Warn(
        "{}, so MPS is left running there (daemon {}). The next gpucoordinator takes both over, "
        "and `gpuctl shutdown` stops them.",
        Message(stopped), device.health().mps.daemon);
  }
}

}  // namespace gpulane
