#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/os/child_process.h"
#include "common/os/wait.h"
#include "worker/job/job_spec.h"

namespace gpulane {

// A user's command, and all that it starts: processes that lose their parent become this one's
// children. It keeps this process's descriptors, signal settings and, as a rule, terminal.
class CommandProcess {
 public:
  struct Setup {
    Launch launch;  // Its descriptors do not count.
    Placement placement;
    uint64_t memory_bytes = 0;  // A limit on host memory; 0 for none.
    // Keeps the terminal's signals from reaching it, at the price of /dev/tty and job control.
    bool own_session = false;
    pid_t witness = 0;  // A child that is not the command's.
  };

  // Looks for the program as a shell would. NotFound if there is none.
  static absl::Status CheckRunnable(const std::string& program);
  static absl::StatusOr<CommandProcess> Start(const Setup& setup, const StopSignals& signals);

  // Reaps what has ended. Returns whether any process is left.
  bool Reap();
  // The command's own, once it has ended.
  const std::optional<ExitStatus>& exit() const { return exit_; }
  int64_t exited_ns() const { return exited_ns_; }
  // The command or, after it, the children that it has left.
  const std::vector<ProcessInfo>& heads() const { return heads_; }
  std::vector<ProcessInfo> All() const;
  // Becomes readable when the command has ended; negative after that.
  int fd() const { return exit_ ? -1 : command_.fd(); }

 private:
  CommandProcess(Process command, pid_t witness)
      : command_(std::move(command)), witness_(witness) {}

  Process command_;
  pid_t witness_;
  std::optional<ExitStatus> exit_;
  std::vector<ProcessInfo> heads_;
  int64_t exited_ns_ = 0;
  int64_t listed_ns_ = 0;
};

// Adds the preload library, and tells the Python package where libgpulane is.
absl::Status AddLibraries(bool preload, Environment& environment);

}  // namespace gpulane
