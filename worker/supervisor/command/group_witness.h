#pragma once

#include <vector>

#include "common/os/process.h"

namespace gpulane {

// Tells a signal that was sent to gpuworker alone from one sent to its whole process group or
// cgroup, as by `timeout`, `kill %1` or systemd. The command has had the second kind, and to many
// programs a repeat means "give up the checkpoint". A signal does not say which it is, so a child
// that does nothing else waits for the same ones. They must be blocked.
class GroupWitness {
 public:
  GroupWitness();
  GroupWitness(const GroupWitness&) = delete;
  GroupWitness& operator=(const GroupWitness&) = delete;
  ~GroupWitness();

  // An ordinary waitpid does not see it.
  pid_t pid() const { return pid_; }
  // Whether it has just had this signal. It may wait a moment.
  bool HasHad(int signal);

 private:
  pid_t pid_ = -1;
  UniqueFd reports_;
  std::vector<std::pair<int, int64_t>> recent_;  // Signals, and when each came.
};

}  // namespace gpulane
