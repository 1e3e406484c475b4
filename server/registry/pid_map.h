#pragma once

#include <map>
#include <optional>

#include "common/os/process.h"
#include "gpulane/v1/session.pb.h"

namespace gpulane {

// Turns the pids that a worker in a container gives into the coordinator's, which are also those of
// MPS and NVML. A pid that is none of its descendants' becomes 0.
class PidMap {
 public:
  // Whether the worker's pids differ from ours.
  bool Needed(pid_t supervisor);
  pid_t Outer(pid_t supervisor, pid_t inner);
  // The next pid that it does not know makes it list the processes again, however soon.
  void Refresh() { listed_ns_ = 0; }
  void Translate(pid_t supervisor, v1::SyncRequest& request);

 private:
  std::optional<size_t> depth_;  // Of its namespace, below ours.
  std::map<pid_t, ProcessIdentity> known_;
  int64_t listed_ns_ = 0;
};

}  // namespace gpulane
