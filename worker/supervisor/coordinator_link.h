#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "common/address.h"
#include "common/job_stats.h"
#include "common/wait.h"
#include "gpulane/v1/session.pb.h"

namespace gpulane {

// A worker's session. Its own thread makes the calls, so a slow or absent coordinator never holds
// up supervision; meanwhile figures accumulate, in bounded space, and the last orders stand.
class CoordinatorLink {
 public:
  static absl::StatusOr<std::unique_ptr<CoordinatorLink>> Join(const Address& address,
                                                               const v1::JoinRequest& request);
  ~CoordinatorLink();

  const v1::JoinResponse& welcome() const { return welcome_; }
  v1::Orders orders() const;
  // Whether the coordinator has exited, as against being slow.
  bool gone() const { return gone_; }
  // Rings when the orders have changed.
  const Doorbell& news() const { return news_; }

  // Sends a changed state at once, and the figures with the next call.
  void Update(const v1::SyncRequest& state, const JobStats& figures);
  // See EvictJobRequest.
  absl::Status EvictJob(const std::vector<pid_t>& disarm_pids = {});
  // Sends what is left, and ends the thread. Returns the worker's own report.
  v1::WorkerReport Leave(const JobStats& total, const std::string& failure);

 private:
  struct Stub;

  CoordinatorLink(Address address, std::unique_ptr<Stub> stub, v1::JoinRequest join,
                  v1::JoinResponse welcome);
  void Loop(const std::stop_token& stop);
  bool Sync();

  const std::unique_ptr<Stub> stub_;
  const v1::JoinRequest join_;
  const v1::JoinResponse welcome_;
  const Doorbell news_;
  const Doorbell wake_;
  const Address address_;
  std::atomic<bool> gone_ = false;

  mutable std::mutex mutex_;
  v1::Orders orders_;
  v1::SyncRequest state_;
  JobStats unsent_;

  // The thread's own. An interval is sent again, unchanged, until it is acknowledged.
  v1::Interval unacknowledged_;
  uint64_t sequence_ = 0;
  bool reachable_ = true;
  std::jthread thread_;
};

}  // namespace gpulane
