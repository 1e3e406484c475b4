#include "server/registry/stopper.h"

#include <csignal>

#include "common/log.h"
#include "common/wait.h"

namespace gpulane {
namespace {

// A supervisor evicts its own job after the grace period. This much later, it is itself at fault.
constexpr int64_t kSupervisorPatienceNs = 3 * kSecond;
constexpr int64_t kKillTimeoutNs = 10 * kSecond;

absl::Status AwaitEnd(Registry& registry, const Registry::Handle& worker, int64_t ordered_at_ns) {
  const auto gone = [&] { return registry.Find(InSession(worker.session)).empty(); };
  const int64_t deadline_ns = ordered_at_ns + worker.grace_ns + kSupervisorPatienceNs;
  if (WaitUntil(gone, deadline_ns - NowNs())) return absl::OkStatus();
  RETURN_IF_ERROR(EvictJob(registry, worker.session));
  if (!WaitUntil(gone, kSecond)) worker.supervisor.Signal(SIGKILL);
  if (WaitUntil(gone, kKillTimeoutNs)) return absl::OkStatus();
  return Failed("{} does not end even when killed; see dmesg", worker.name);
}

std::string FailureOf(Registry& registry, const std::string& name) {
  v1::GetReportRequest request;
  request.set_worker(name);
  const absl::StatusOr<v1::Report> report = registry.Report(request);
  return report.ok() ? report->workers().rbegin()->failure() : "";
}

}  // namespace

absl::StatusOr<v1::Stopped> StopWorkers(Registry& registry, const Registry::Filter& filter) {
  const std::vector<Registry::Handle> workers = registry.Find(filter);
  registry.ForEach(filter, [](Worker& worker) { worker.orders.set_stop(true); });
  const int64_t ordered_at_ns = NowNs();
  absl::Status outcome;
  v1::Stopped stopped;
  for (const Registry::Handle& worker : workers) {
    outcome.Update(AwaitEnd(registry, worker, ordered_at_ns));
    v1::StoppedWorker& entry = *stopped.add_workers();
    entry.set_name(worker.name);
    entry.set_failure(FailureOf(registry, worker.name));
  }
  RETURN_IF_ERROR(outcome);
  return stopped;
}

void EndUntendedJobs(Registry& registry) {
  const auto untended_for = [](const Worker& worker, int64_t ns) {
    return worker.untended_since_ns != 0 && NowNs() - worker.untended_since_ns > ns;
  };
  const auto overdue = [&](const Worker& worker) {
    return untended_for(worker, kSupervisorPatienceNs);
  };
  for (const Registry::Handle& worker : registry.Find(overdue)) {
    if (worker.job) worker.job->Signal(SIGTERM);
  }
  const auto stuck = [&](const Worker& worker) {
    return untended_for(worker, kSupervisorPatienceNs + worker.join.grace_ms() * kMillisecond);
  };
  for (const Registry::Handle& worker : registry.Find(stuck)) {
    if (const absl::Status evicted = EvictJob(registry, worker.session); !evicted.ok())
      Warn("{}", Message(evicted));
    registry.ForEach(InSession(worker.session), [](Worker& tried) { tried.untended_since_ns = 0; });
  }
}

absl::Status EvictJob(Registry& registry, const std::string& session) {
  for (const Registry::Handle& worker : registry.Find(InSession(session))) {
    if (!worker.job) continue;
    Warn("{} has not drained; terminating its job process", worker.name);
    if (const absl::Status evicted = worker.device->Evict(*worker.job); !evicted.ok()) {
      return Failed(
          "{}'s job process ({}) was left running, since killing it could hang other MPS clients: "
          "{}",
          worker.name, worker.job->pid(), Message(evicted));
    }
  }
  return absl::OkStatus();
}

}  // namespace gpulane
