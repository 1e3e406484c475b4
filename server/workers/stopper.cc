#include "server/workers/stopper.h"

#include <algorithm>
#include <csignal>

#include "common/base/log.h"
#include "common/base/units.h"
#include "common/os/wait.h"
#include "server/workers/searches.h"
#include "server/workers/yielding.h"

namespace gpulane {
namespace {

// A supervisor evicts its own job after the grace period. This much later, it is itself at fault.
constexpr int64_t kSupervisorPatienceNs = 3 * kSecond;
constexpr int64_t kKillTimeoutNs = 10 * kSecond;

int64_t GraceBeganNs(const Worker* worker, int64_t earliest_ns) {
  if (worker == nullptr) return earliest_ns;
  return worker->parked() ? NowNs() : std::max(earliest_ns, worker->move.since_ns);
}

bool ParkedWithoutRoom(const Worker* worker) {
  return worker != nullptr && worker->parked() && !worker->move.no_room.empty();
}

bool StoppingOrphan(const Worker& worker) {
  return worker.command() && worker.orphan && worker.told_to_stop() && !worker.parked();
}

}  // namespace

std::vector<Process> Stopper::Target::Processes() const {
  std::vector<ProcessIdentity> all = known;
  if (command) std::ranges::copy(FindProcesses(session, known, reaper), std::back_inserter(all));
  std::vector<Process> processes;
  for (const ProcessIdentity& identity : all) {
    absl::StatusOr<Process> process = Process::Open(identity);
    if (process.ok() && (uid == 0 || UserOf(identity.pid) == uid) &&
        std::ranges::count(processes, identity.pid, &Process::pid) == 0)
      processes.push_back(*std::move(process));
  }
  return processes;
}

void Stopper::Target::SignalSupervisor(int signal) const {
  if (const absl::StatusOr<Process> process = Process::Open(supervisor); process.ok())
    process->Signal(signal);
}

std::vector<Stopper::Target> Stopper::Targets(const WorkerTable::Filter& filter) {
  return workers_.With([&](const WorkerTable& table) {
    std::vector<Target> targets;
    for (const Worker* worker : table.Select(filter)) {
      const ProcessTree& processes = worker->processes;
      Target& target =
          targets.emplace_back(Target{.session = worker->session,
                                      .name = worker->name(),
                                      .device = &workers_.device(worker->share().device),
                                      .grace_ns = worker->grace_ns(),
                                      .uid = worker->uid,
                                      .command = worker->command(),
                                      .parked = worker->parked(),
                                      .supervisor = processes.supervisor().identity,
                                      .reaper = processes.reaper().identity});
      if (processes.job()) target.known.push_back(processes.job()->identity);
      for (const auto& [pid, member] : processes.members())
        target.known.push_back(member.process.identity);
      std::ranges::copy(processes.descendants(), std::back_inserter(target.known));
    }
    return targets;
  });
}

absl::StatusOr<bool> Stopper::AwaitEnd(const Target& worker, int64_t ordered_at_ns, bool force) {
  const auto gone = [&] { return Targets(InSession(worker.session)).empty(); };
  for (int64_t from_ns = ordered_at_ns; !gone();) {
    // A parked worker's grace begins once it has its memory back.
    const bool hopeless = workers_.Peek([&](const WorkerTable& table) {
      const Worker* found = table.Find(worker.session);
      if (!force) from_ns = GraceBeganNs(found, from_ns);
      return force && ParkedWithoutRoom(found);
    });
    if (hopeless) break;
    if (NowNs() >= from_ns + worker.grace_ns + (force ? 0 : kSupervisorPatienceNs)) break;
    if (given_up_) return Failed("the coordinator is exiting, and {} has yet to stop", worker.name);
    WaitReadable({}, NowNs() < ordered_at_ns + kSecond ? 10 * kMillisecond : 100 * kMillisecond);
  }
  if (gone()) return false;
  RETURN_IF_ERROR(Evict(worker.session, force));
  if (!WaitUntil(gone, kSecond)) worker.SignalSupervisor(SIGKILL);
  if (WaitUntil(gone, kKillTimeoutNs)) return true;
  return Failed("{} does not end even when killed; see dmesg", worker.name);
}

void Stopper::AskOrphansToStop() {
  if (workers_.Peek([&](const WorkerTable& table) { return table.Select(StoppingOrphan).empty(); }))
    return;
  for (const Target& worker : Targets(StoppingOrphan)) {
    // Only the topmost, which tell their helpers when they no longer need them.
    const std::vector<Process> processes = worker.Processes();
    for (const Process& process : processes) {
      const std::optional<ProcessInfo> info = DescribeProcess(process.pid());
      if (!info || std::ranges::count(processes, info->parent, &Process::pid) > 0) continue;
      const bool first = workers_.With([&](const WorkerTable& table) {
        Worker* found = table.Find(worker.session);
        if (found == nullptr || !found->asked_to_stop.insert(process.pid()).second) return false;
        found->share().unsaved = true;
        return found->state != v1::DRAINING || found->asked_to_stop.size() > 1;
      });
      if (!first) continue;
      if (info->Survives(SIGTERM) || worker.device->Disarm({&process, 1}).ok())
        process.Signal(SIGTERM);
      for (const Process& suspended : processes) suspended.Signal(SIGCONT);
    }
  }
}

absl::StatusOr<v1::Stopped> Stopper::Stop(const WorkerTable::Filter& filter, bool force) {
  std::vector<Target> targets = Targets(filter);
  const int64_t ordered_at_ns = NowNs();
  workers_.With([&](WorkerTable& table) {
    for (const Target& target : targets) {
      if (Worker* worker = table.Find(target.session)) worker->TellToStop(ordered_at_ns);
    }
    TendYielding(table, ordered_at_ns);
  });
  // A suspended one would never hear of the order.
  for (const Target& worker : targets) worker.SignalSupervisor(SIGCONT);
  AskOrphansToStop();
  std::ranges::stable_sort(targets, {}, &Target::grace_ns);
  absl::Status outcome;
  v1::Stopped stopped;
  for (const Target& worker : targets) {
    const absl::StatusOr<bool> killed = AwaitEnd(worker, ordered_at_ns, force);
    outcome.Update(killed.status());
    v1::StoppedWorker& entry = *stopped.add_workers();
    entry.set_name(worker.name);
    entry.set_failure(killed.value_or(false) ? TerminatedText(worker.grace_ns, worker.parked)
                                             : workers_.store().FailureOf(worker.session));
  }
  RETURN_IF_ERROR(outcome);
  return stopped;
}

v1::Stopped Stopper::StopWaiting(const std::function<bool(const Waiter&)>& filter) {
  v1::Stopped stopped;
  std::vector<ProcessIdentity> supervisors;
  workers_.With([&](WorkerTable& table) {
    for (Waiter& waiter : table.queue().waiters()) {
      if (!filter(waiter)) continue;
      waiter.told_to_stop = true;
      v1::StoppedWorker& entry = *stopped.add_workers();
      entry.set_name(waiter.name());
      entry.set_was_waiting(true);
      supervisors.push_back(waiter.process.identity);
    }
  });
  for (const ProcessIdentity& one : supervisors)
    Target{.supervisor = one}.SignalSupervisor(SIGCONT);
  const auto left = [](const WorkerTable& table) {
    return std::ranges::none_of(table.queue().waiters(), &Waiter::told_to_stop);
  };
  WaitUntil([&] { return workers_.With(left); }, supervisors.empty() ? 0 : 5 * kSecond);
  return stopped;
}

void Stopper::EndUntendedJobs() {
  AskOrphansToStop();
  const auto untended_for = [](const Worker& worker, int64_t ns) {
    return worker.untended_since_ns != 0 && NowNs() - worker.untended_since_ns > ns;
  };
  const auto overdue = [&](const Worker& worker) {
    return untended_for(worker, kSupervisorPatienceNs);
  };
  const auto stuck = [&](const Worker& worker) {
    return untended_for(worker, kSupervisorPatienceNs + worker.grace_ns()) ||
           (StoppingOrphan(worker) && NowNs() > worker.stop_by_ns);
  };
  if (workers_.Peek([&](const WorkerTable& table) {
        return table.Select(overdue).empty() && table.Select(stuck).empty();
      }))
    return;
  for (const Target& worker : Targets(overdue)) {
    for (const Process& job : worker.Processes()) job.Signal(SIGTERM);
  }
  for (const Target& worker : Targets(stuck)) {
    if (const absl::Status evicted = Evict(worker.session); !evicted.ok())
      Warn("{}", Message(evicted));
    workers_.Peek([&](const WorkerTable& table) {
      Worker* tried = table.Find(worker.session);
      if (tried == nullptr) return;
      tried->untended_since_ns = 0;
      if (tried->told_to_stop()) tried->stop_by_ns = NowNs() + kKillTimeoutNs;
    });
  }
}

absl::Status Stopper::Evict(const std::string& session, bool force) {
  for (const Target& worker : Targets(InSession(session))) {
    const std::vector<Process> processes = worker.Processes();
    if (processes.empty()) continue;
    const absl::Status disarmed = worker.device->Disarm(processes);
    if (!disarmed.ok() && !force) {
      return Failed(
          "{}'s job process ({}) was left running, since killing it could hang other MPS clients: "
          "{}. To take that risk, run `gpuctl stop` with --force",
          worker.name, processes[0].pid(), Message(disarmed));
    }
    workers_.store().events().Note(v1::Event::FAULT, worker.device->info().uuid, worker.name,
                                   fmt::format("{} has not drained, and is {}", worker.name,
                                               disarmed.ok() ? "terminated" : "killed by force"),
                                   /*warning=*/true);
    workers_.Peek([&](const WorkerTable& table) {
      if (Worker* found = table.Find(session))
        found->terminated = found->orphan || found->told_to_stop();
    });
    for (const Process& process : processes) process.Signal(SIGKILL);
  }
  return absl::OkStatus();
}

absl::Status Stopper::Disarm(const std::string& session, const std::vector<pid_t>& pids) {
  for (const Target& worker : Targets(InSession(session))) {
    std::vector<Process> processes = worker.Processes();
    std::erase_if(processes,
                  [&](const Process& one) { return std::ranges::count(pids, one.pid()) == 0; });
    RETURN_IF_ERROR(worker.device->Disarm(processes));
  }
  return absl::OkStatus();
}

}  // namespace gpulane
