#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "common/base/mutex.h"
#include "server/store/report_store.h"
#include "server/workers/record_files.h"
#include "server/workers/worker_table.h"

namespace gpulane {

// The table of workers under its lock, and kept in step with the devices, the records' files and
// the history. Nothing waits for MPS, a process or the disk while that lock is held. Thread-safe.
class Workers {
 public:
  // The devices and the store must outlive it. A `temporary` coordinator leaves the ended workers
  // of an earlier one for a lasting one to store.
  Workers(const std::vector<std::unique_ptr<Device>>& devices, const Policy& policy,
          ReportStore& store, bool temporary);

  Device& device(size_t position) const { return *devices_.at(position); }
  size_t devices() const { return devices_.size(); }
  RecordFiles& records(size_t device) { return *records_.at(device); }
  RecordFiles& queue_records() { return queue_records_; }
  ReportStore& store() const { return store_; }

  // Runs `action` on the table, once the workers whose processes are gone have left it.
  template <typename Action>
  auto With(Action action) {
    Reap();
    return Locked(0, devices_.size(), action);
  }
  // For a worker's own call, which waits for nothing of another device's. Its device's records are
  // written before this returns, so that no later coordinator contradicts what it is then told.
  template <typename Action>
  auto WithDevice(size_t device, Action action) {
    return Locked(device, device + 1, action);
  }
  // For `action` that needs nothing of the devices, and changes no grant.
  template <typename Action>
  auto Peek(Action action) {
    const MutexLock lock(mutex_);
    return action(table_);
  }

  size_t Count(const WorkerTable::Filter& filter);

  // Removes the workers whose processes are gone, and in time their files.
  void Reap();
  // Stores the last figures of a worker that is no longer in the table.
  void Retire(WorkerTable::Ended worker);
  // Whether no ended worker has files left.
  bool AllRetired();

 private:
  // Runs when it is destroyed.
  struct Finally {
    std::function<void()> action;
    ~Finally() { action(); }
  };

  template <typename Action>
  auto Locked(size_t first, size_t end, Action action) {
    const Finally flush{[&] { Flush(first, end); }};
    const MutexLock lock(mutex_);
    if (table_.spans_devices()) std::tie(first, end) = std::pair(size_t{0}, devices_.size());
    TakeInDevices(first, end);
    const Finally commit{[&]() REQUIRES(mutex_) { Commit(first, end); }};
    return action(table_);
  }
  void TakeInDevices(size_t first, size_t end) REQUIRES(mutex_);
  void Commit(size_t first, size_t end) REQUIRES(mutex_);
  void Flush(size_t first, size_t end);
  void RetireLocked(WorkerTable::Ended worker) REQUIRES(retiring_mutex_);

  const std::vector<std::unique_ptr<Device>>& devices_;
  ReportStore& store_;
  const bool temporary_;
  std::vector<std::unique_ptr<RecordFiles>> records_;
  RecordFiles queue_records_;

  // Held from a worker's leaving the table until its account is closed, and taken before `mutex_`.
  // No worker's call takes it, but one to join.
  Mutex retiring_mutex_;
  // They keep their files until their figures are stored, so that if this coordinator is killed
  // before that, the next can still account for them.
  std::list<WorkerTable::Ended> retired_ LOCKED_BY(retiring_mutex_);

  Mutex mutex_;
  WorkerTable table_ LOCKED_BY(mutex_);
};

}  // namespace gpulane
