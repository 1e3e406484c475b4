#pragma once

#include <string>
#include <vector>

#include "common/os/child_process.h"

namespace gpulane {

// A program that runs for an evaluation, with the end of its output kept for error messages. It is
// asked to stop, and waited for, no later than when this object is destroyed.
class Helper {
 public:
  static absl::StatusOr<Helper> Start(Launch launch);
  // A user's command, found on PATH. Its whole process group ends with this object, or with this
  // process however that ends.
  static absl::StatusOr<Helper> StartUsers(Launch launch);
  Helper(Helper&&) = default;
  Helper& operator=(Helper&&) = default;
  ~Helper();

  bool Running() const { return child_.process().Alive(); }
  void AskToStop() const;
  // Waits for it to end. A failure comes with what it said last.
  absl::Status Finish();
  // Whether it has ended as env does when it cannot run its program.
  bool NotFound();
  // The whole lines that it has printed, on either stream, since the last call.
  std::string TakeOutput();

 private:
  Helper(ChildProcess child, UniqueFd log) : child_(std::move(child)), log_(std::move(log)) {}

  ChildProcess child_;
  UniqueFd log_;
  off_t taken_ = 0;
  UniqueFd lifeline_;  // A guard in its group waits for this to close.
};

}  // namespace gpulane
