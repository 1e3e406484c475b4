#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/os/file_lock.h"
#include "gpulane/v1/coordinator.pb.h"
#include "server/devices/device.h"
#include "server/devices/other_gpus.h"
#include "server/policy_switch.h"
#include "server/workers/controls.h"
#include "server/workers/parker.h"
#include "server/workers/searches.h"
#include "server/workers/sessions.h"
#include "server/workers/stopper.h"

namespace gpulane {

// The coordinator's parts, from their start to their end. Thread-safe.
class Node {
 public:
  struct Options {
    std::string devices;
    Policy policy = DefaultPolicy();
    bool policy_given = false;
    std::string reserve;
    DeviceOptions device;
    Archive::Options history;
    // It serves one evaluation, keeps no history, and takes over no workers.
    bool temporary = false;
  };

  static absl::StatusOr<std::unique_ptr<Node>> Open(Options options);

  // Waits, for a few seconds after the start at most, until every earlier worker is in the ledger.
  void AwaitLedger();
  ReportStore& store() { return *store_; }
  Workers& workers() { return workers_; }
  Sessions& sessions() { return sessions_; }
  Stopper& stopper() { return stopper_; }
  Controls& controls() { return controls_; }
  PolicySwitch& policies() { return policies_; }
  Policy policy() const { return policies_.policy(); }

  // For a HandoutServer.
  const Doorbell& roster_changed() const { return *roster_changed_; }
  bool Serve(Asker& asker);

  // What has to happen whether or not anyone calls. Call it several times a second.
  void Tend();

  // Before an admission: waits a moment for pipes of MPS that have just been removed.
  void AwaitPipes();
  // Takes a fresh look at MPS and NVML, if that is quick.
  void CheckDevices();
  // As they were last seen.
  v1::Status Describe();
  v1::Status Status();
  absl::StatusOr<v1::Report> Report(const v1::GetReportRequest& request);
  absl::StatusOr<v1::Trace> Trace(const v1::GetTraceRequest& request,
                                  const std::function<bool()>& cancelled);

  // Stops every worker, then MPS. After a failure the node carries on.
  absl::StatusOr<v1::Stopped> Shutdown();
  // Before the coordinator exits, while workers can still reach it: admits no more, ends
  // experiments' workers, and gives those that are ending anyway a moment to do so.
  void PrepareToExit();
  // Stops MPS wherever no worker is attached, and says where it is left running.
  void Release();

 private:
  // What its devices and its workers need, and so is made before them.
  struct Foundation {
    HeldLock state_lock;
    std::unique_ptr<ReportStore> store;
    std::unique_ptr<Doorbell> roster_changed = std::make_unique<Doorbell>();
  };

  Node(Foundation foundation, std::vector<std::unique_ptr<Device>> devices,
       PolicyMemory policy_memory, const Options& options)
      : state_lock_(std::move(foundation.state_lock)),
        store_(std::move(foundation.store)),
        roster_changed_(std::move(foundation.roster_changed)),
        devices_(std::move(devices)),
        workers_(devices_, options.policy, *store_, options.temporary),
        sessions_(workers_, options.reserve),
        policies_(workers_, std::move(policy_memory), options.policy) {}

  absl::Status TakeOver(bool temporary);
  // The part of Tend that can wait for MPS or for a process, on a thread of its own.
  void TendSlowly(const std::stop_token& stop);
  std::set<std::string> OwnedGpus() const;
  bool on_host() const { return devices_[0]->info().capacity.host(); }

  HeldLock state_lock_;
  const std::unique_ptr<ReportStore> store_;
  const std::unique_ptr<Doorbell> roster_changed_;
  const std::vector<std::unique_ptr<Device>> devices_;
  const OtherGpus other_gpus_{OwnedGpus()};
  Workers workers_;
  Sessions sessions_;
  Stopper stopper_{workers_};
  Controls controls_{workers_};
  Parker parker_{workers_};
  PolicySwitch policies_;
  int64_t ledger_deadline_ns_ = 0;
  std::atomic<bool> ledger_complete_ = false;
  int64_t renewed_ns_ = 0;
  std::jthread slow_thread_;
};

}  // namespace gpulane
