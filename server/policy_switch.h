#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "common/base/mutex.h"
#include "gpulane/v1/coordinator.pb.h"
#include "server/store/policy_memory.h"
#include "server/workers/workers.h"

namespace gpulane {

// The node's policy, and MPS started and stopped to suit it. A change can take seconds, and they
// happen one at a time. Thread-safe.
class PolicySwitch {
 public:
  // The workers must outlive it.
  PolicySwitch(Workers& workers, PolicyMemory memory, const Policy& first)
      : workers_(workers), memory_(std::move(memory)), policy_(first) {}

  Policy policy() const;
  // Puts it into effect, beside the workers that have been taken over.
  absl::Status Start();
  absl::StatusOr<v1::PolicyChange> Set(const std::string& name);
  // Stops MPS where it is no longer needed, and with `renew` puts the policy's file back.
  void Tend(bool renew);

  // For a device that an experiment holds.
  absl::Status Override(size_t device, const Policy& policy);
  void EndOverride(size_t device);
  template <typename Action>
  auto BetweenChanges(Action action) {
    const MutexLock change(change_mutex_);
    return action();
  }

  // Stops MPS everywhere, and closes. After a failure all is as before.
  absl::Status ShutDown();
  // Refuses further changes.
  void Close() { closed_ = true; }
  bool closed() const { return closed_; }
  // Stops MPS wherever no worker is attached, and says where it is left running.
  void Release();

 private:
  // Returns the workers that have to start again.
  absl::StatusOr<std::vector<std::string>> Apply(const std::vector<size_t>& devices,
                                                 const Policy& policy) REQUIRES(change_mutex_);
  void NoteStart(size_t workers) REQUIRES(change_mutex_);
  void ReleaseDevices() REQUIRES(change_mutex_);

  Workers& workers_;
  Mutex change_mutex_;  // Held for the whole of one change. No worker's call takes it.
  PolicyMemory memory_ LOCKED_BY(change_mutex_);
  std::atomic<bool> closed_ = false;
  mutable Mutex policy_mutex_;
  Policy policy_ LOCKED_BY(policy_mutex_);
};

}  // namespace gpulane
