#include "server/workers/recovery.h"

#include <fmt/format.h>

#include "common/wire/others.h"
#include "server/workers/accounts.h"
#include "server/workers/records.h"
#include "server/workers/searches.h"

namespace gpulane {
namespace {

absl::Status RestoreOne(const v1::WorkerRecord& record, size_t position, Workers& workers) {
  Device& device = workers.device(position);
  const DeviceInfo info = device.info();
  std::vector<DeviceInfo> devices;
  for (size_t i = 0; i < workers.devices(); ++i) devices.push_back(workers.device(i).info());
  auto restored = WorkerFrom(record, devices, SystemProcesses(), NowNs());
  if (absl::IsResourceExhausted(restored.status()) && !record.others().empty()) {
    workers.store().events().Fault(info.uuid,
                                   fmt::format("{} cannot be taken over: {}", record.join().name(),
                                               Message(restored.status())));
    return absl::OkStatus();
  }
  if (!restored.ok()) {
    workers.records(position).NoteDamaged(record.session());
    return absl::OkStatus();
  }
  Worker& worker = **restored;
  ProcessTree& processes = worker.processes;
  if (const bool last = !processes.supervisor().Alive(); processes.NeedsSearch())
    processes.TakeSearch(FindProcesses(worker.session), last);
  const bool gone = processes.Gone(/*said_so=*/false);
  if (!gone && record.join().version() != abi::kSharedMemoryVersion) {
    return Failed(
        "{} (pid {}) runs under another version of gpulane, and cannot be taken over; stop it and "
        "the other workers, and start this again",
        worker.name(),
        processes.supervisor().Alive() ? std::to_string(processes.supervisor().pid())
                                       : fmt::to_string(fmt::join(processes.Pids(), ", ")));
  }
  OpenAccount(worker, devices, device.calibration().value_or(v1::Thresholds()), workers.store());
  if (gone) {
    workers.Retire({.session = worker.session,
                    .device = position,
                    .last_figures = record.gate().last_figures(),
                    .in_experiment = !worker.join.experiment().empty()});
    return absl::OkStatus();
  }
  worker.pid_map = PidMap::For(processes.supervisor().pid());
  for (const GpuShare& share : worker.shares) {
    if (!info.capacity.host())
      workers.device(share.device).Assume(ProbedIn(PartOf(record, share.part)));
  }
  const bool taken = workers.Peek([&](WorkerTable& table) {
    if (!table.Seat(worker, &GpuShares::TakeBack).ok()) return false;
    table.Add(*std::move(restored));
    return true;
  });
  if (!taken) workers.records(position).NoteDamaged(record.session());
  return absl::OkStatus();
}

}  // namespace

absl::Status RestoreWorkers(Workers& workers) {
  std::multimap<int64_t, std::pair<v1::WorkerRecord, size_t>> by_arrival;
  for (size_t position = 0; position < workers.devices(); ++position) {
    ASSIGN_OR_RETURN(std::vector<v1::WorkerRecord> records, workers.records(position).Load());
    for (v1::WorkerRecord& record : records) {
      record.set_device(workers.device(position).info().uuid);
      by_arrival.emplace(record.joined_ns(), std::pair(record, position));
    }
  }
  for (const auto& [joined_ns, kept] : by_arrival)
    RETURN_IF_ERROR(RestoreOne(kept.first, kept.second, workers));
  ASSIGN_OR_RETURN(const std::vector<v1::WorkerRecord> waiting, workers.queue_records().Load());
  workers.Peek([&](WorkerTable& table) {
    for (const v1::WorkerRecord& record : waiting) {
      const Waiter& waiter = table.queue().Add(record, table.processes(), NowNs());
      if (!table.Select(SupervisedBy(record.join().supervisor())).empty())
        table.queue().Remove(waiter);
    }
  });
  return absl::OkStatus();
}

bool AllAreBack(const Workers& workers) {
  for (size_t position = 0; position < workers.devices(); ++position) {
    if (workers.device(position).gate().AnyAwaited()) return false;
  }
  return true;
}

void CollectLeftovers(Workers& workers) {
  for (size_t position = 0; position < workers.devices(); ++position) {
    for (const std::filesystem::path& path : workers.device(position).gate().Leftovers()) {
      // The session is a secret of its worker's, so nobody else can have written this.
      const std::string session =
          ReadLastFigures(path).value_or(v1::LastFigures()).last().session();
      if (workers.store().Reopen(session)) workers.Retire({session, position, path});
    }
  }
}

}  // namespace gpulane
