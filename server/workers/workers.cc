#include "server/workers/workers.h"

#include "server/workers/accounts.h"
#include "server/workers/records.h"

namespace gpulane {
namespace {

std::vector<GpuShares> SharesOf(const std::vector<std::unique_ptr<Device>>& devices,
                                const Policy& policy, EventLog& events) {
  std::vector<GpuShares> gpus;
  gpus.reserve(devices.size());
  for (const auto& device : devices)
    gpus.emplace_back(device->info(), policy, device->gate(), device->choices(), events);
  return gpus;
}

}  // namespace

Workers::Workers(const std::vector<std::unique_ptr<Device>>& devices, const Policy& policy,
                 ReportStore& store, bool temporary)
    : devices_(devices),
      store_(store),
      temporary_(temporary),
      queue_records_(devices[0]->records_directory().string() + "-queue", "", store.events(),
                     store.spool()),
      table_(SharesOf(devices, policy, store.events()), SystemProcesses()) {
  for (const auto& device : devices) {
    records_.push_back(std::make_unique<RecordFiles>(
        device->records_directory(), device->info().uuid, store.events(), store.spool()));
  }
}

void Workers::TakeInDevices(size_t first, size_t end) {
  for (size_t i = first; i < end; ++i) {
    GpuShares& gpu = table_.gpus()[i];
    gpu.info = devices_[i]->info();
    if (devices_[i]->checked_at_ns() != gpu.health.checked_at_ns)
      table_.tracker(i).TakeCheck(devices_[i]->health(), table_.processes(), NowNs());
  }
}

void Workers::Commit(size_t first, size_t end) {
  for (size_t i = first; i < end; ++i) {
    const GpuShares& gpu = table_.gpus()[i];
    for (GpuShare* share : gpu.shares()) {
      if (!share->unsaved) continue;
      Worker& worker = *share->worker;
      for (GpuShare& one : worker.shares) one.unsaved = false;
      records_[worker.share().device]->Put(RecordOf(worker, table_));
    }
    devices_[i]->SetNeeds(table_.tracker(i).TakeNeeds());
  }
  for (Waiter& waiter : table_.queue().waiters()) {
    if (std::exchange(waiter.unsaved, false)) queue_records_.Put(waiter.record);
  }
  for (const std::string& session : table_.queue().TakeRemoved()) queue_records_.Remove(session);
}

void Workers::Flush(size_t first, size_t end) {
  for (size_t i = first; i < end; ++i) {
    records_[i]->Flush();
    devices_[i]->Flush();
  }
  // Last, so that a worker which has just been admitted is always in one of the two.
  if (end - first == devices_.size()) queue_records_.Flush();
}

size_t Workers::Count(const WorkerTable::Filter& filter) {
  return With([&](const WorkerTable& table) { return table.Select(filter).size(); });
}

void Workers::Reap() {
  const MutexLock lock(retiring_mutex_);
  for (WorkerTable::Ended& worker :
       Locked(0, devices_.size(), [](WorkerTable& table) { return table.Reap(NowNs()); }))
    RetireLocked(std::move(worker));
  for (auto worker = retired_.begin(); worker != retired_.end();) {
    if (!store_.Settled(worker->session)) {
      ++worker;
      continue;
    }
    records_[worker->device]->Remove(worker->session);
    records_[worker->device]->Flush();
    unlink(worker->last_figures.c_str());
    worker = retired_.erase(worker);
  }
}

void Workers::Retire(WorkerTable::Ended worker) {
  const MutexLock lock(retiring_mutex_);
  RetireLocked(std::move(worker));
}

void Workers::RetireLocked(WorkerTable::Ended worker) {
  if (temporary_ && !worker.in_experiment) return;
  CloseAccount(worker, store_);
  retired_.push_back(std::move(worker));
}

bool Workers::AllRetired() {
  Reap();
  const MutexLock lock(retiring_mutex_);
  return retired_.empty();
}

}  // namespace gpulane
