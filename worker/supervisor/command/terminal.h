#pragma once

#include <cstdint>

#include "common/os/unique_fd.h"

namespace gpulane {

// Stops this process as that signal would by default, and returns when it is continued.
void SuspendSelf(int signal);

// Whether this process is in the foreground of a terminal, so that a shell waits for it.
bool InForeground();

// Job control for a command that runs in a process group of its own, out of Ctrl-C's reach. The
// kernel suspends that group when it uses the terminal, and it is then lent the terminal. A read
// that has begun goes on after the terminal has been taken back.
class Terminal {
 public:
  explicit Terminal(pid_t group);
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() { TakeBack(); }

  // gpuworker has had Ctrl-Z. Returns when it is continued.
  void SuspendBoth();
  // The command has been suspended by this signal.
  void Follow(int signal);
  // Whether the command has had the terminal for long enough to begin a read.
  bool lent() const;
  void TakeBack();

 private:
  void GiveTo(pid_t group) const;

  const pid_t group_;
  const UniqueFd terminal_;
  int64_t lent_ns_ = 0;
};

}  // namespace gpulane
