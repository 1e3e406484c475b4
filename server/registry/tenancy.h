#pragma once

#include <list>
#include <map>
#include <string>
#include <vector>

#include "gpulane/v1/status.pb.h"
#include "server/devices/device.h"
#include "server/policy/plan.h"
#include "server/registry/in_force.h"

namespace gpulane {

// The workers on one device, and the plan that they are under. Not thread-safe.
class Tenancy {
 public:
  Tenancy(Device& device, const Policy& policy) : device_(&device), policy_(policy) {}

  Device& device() const { return *device_; }
  const Policy& policy() const { return policy_; }
  std::list<Worker>& workers() { return workers_; }
  const std::list<Worker>& workers() const { return workers_; }
  std::vector<Claim> Claims() const;

  // The token of the experiment that holds the device, if one does.
  std::string experiment;

  // The claim that this request makes here, if it can be admitted.
  absl::StatusOr<Claim> Consider(const v1::JoinRequest& request, const std::string& name) const;
  // Gives the worker a place in the gate, and a grant.
  absl::StatusOr<Worker*> Add(Worker worker);
  absl::Status SetReservation(Worker& worker, const std::string& reserve);
  // Returns the workers whose job process must restart.
  std::vector<std::string> SetPolicy(const Policy& policy);
  void Update(Worker& worker, const v1::SyncRequest& report, int64_t now_ns);
  // Removes and returns the workers whose processes are gone.
  std::list<Worker> Reap(int64_t now_ns);

  v1::Orders OrdersFor(const Worker& worker) const;
  std::vector<std::string> Foreigners() const;
  std::vector<std::string> NotInForce(Count count) const;
  // Adds the device and its workers.
  void Describe(v1::Status& status) const;

 private:
  std::vector<std::string> Replan();
  void ForgetJob(Worker& worker, int64_t now_ns);
  void AdoptProcesses(const DeviceHealth& health, int64_t now_ns);
  // Follows what has been measured of a worker. Returns whether the plan may change for it.
  bool Learn(Worker& worker, const v1::SyncRequest& report, int64_t now_ns);
  // Memory that realtime workers have reserved and not yet taken.
  uint64_t SpareMemory(const DeviceHealth& health) const;
  std::vector<std::string> WhyUnprotected(const Worker& worker) const;

  Device* device_;
  Policy policy_;
  std::list<Worker> workers_;
  Plan plan_;
  int64_t adopted_at_ns_ = 0;  // The device check whose processes were last matched to commands.
  // Job processes that a device check may still list, and when they ended.
  std::map<pid_t, int64_t> ended_jobs_;
};

// The position of the one on the device that `text` names.
absl::StatusOr<size_t> SelectTenancy(const std::vector<Tenancy>& tenancies, std::string_view text);

}  // namespace gpulane
