#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "gpulane/v1/coordinator.pb.h"
#include "server/registry/report_book.h"
#include "server/registry/tenancy.h"

namespace gpulane {

// Every worker on the node. Thread-safe, and no method waits for a process or for MPS.
class Registry {
 public:
  // What it takes to end a worker without holding the registry's lock.
  struct Handle {
    std::string session;
    std::string name;
    Device* device;
    Process supervisor;
    int64_t grace_ns;
    bool command;
    // The job process, and a command's others that are known.
    std::vector<Process> jobs;
  };
  using Filter = std::function<bool(const Worker&)>;

  // The devices must outlive the registry.
  Registry(const std::vector<std::unique_ptr<Device>>& devices, const Policy& policy);

  absl::StatusOr<v1::JoinResponse> Join(const v1::JoinRequest& request);
  absl::StatusOr<v1::Orders> Sync(const v1::SyncRequest& request);
  absl::StatusOr<v1::Reservation> SetReservation(const v1::SetReservationRequest& request);

  v1::Status Status();
  absl::StatusOr<v1::Report> Report(const v1::GetReportRequest& request);

  std::vector<Handle> Find(const Filter& filter);
  void ForEach(const Filter& filter, const std::function<void(Worker&)>& change);
  void SetAdmitting(bool admitting);
  void ForgetFigures(const std::string& experiment);

  // Runs `action` on the devices' tenancies, in the devices' order, under the lock.
  template <typename Action>
  auto WithTenancies(Action action) {
    const std::scoped_lock lock(mutex_);
    ReapLocked();
    return action(tenancies_);
  }

 private:
  struct Placed {
    Tenancy* tenancy = nullptr;
    Worker* worker = nullptr;
  };

  // Returns the shares of workers whose processes are gone. Every query begins with it.
  void ReapLocked();
  std::vector<Placed> Select(const Filter& filter);
  absl::StatusOr<std::string> NameFor(const v1::JoinRequest& request);
  absl::StatusOr<std::pair<Tenancy*, Claim>> Place(const v1::JoinRequest& request,
                                                   const std::string& name);
  v1::Orders OrdersFor(const Placed& placed) const;

  std::mutex mutex_;
  std::vector<Tenancy> tenancies_;
  std::map<std::string, Placed> sessions_;
  ReportBook book_;
  std::map<v1::WorkerClass, uint64_t> names_given_;
  bool admitting_ = true;
};

// The node's own worker of that name, not an experiment's.
Registry::Filter Named(const std::string& name);
Registry::Filter InSession(const std::string& session);

absl::Status NoSuchWorker(const std::string& name);
absl::Status UnknownSession();

// 128 random bits, as text.
std::string NewToken();

}  // namespace gpulane
