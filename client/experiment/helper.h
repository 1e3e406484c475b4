#pragma once

#include <string>
#include <vector>

#include "common/child_process.h"

namespace gpulane {

// A gpulane program that runs for an evaluation, with its log kept for error messages. It is asked
// to stop, and waited for, no later than when this object is destroyed.
class Helper {
 public:
  static absl::StatusOr<Helper> Start(std::vector<std::string> arguments);
  Helper(Helper&&) = default;
  Helper& operator=(Helper&&) = default;
  ~Helper();

  bool Running() const { return child_.process().Alive(); }
  void AskToStop() const;
  // Waits for it to end. A failure comes with what it said last.
  absl::Status Finish();

 private:
  Helper(ChildProcess child, UniqueFd log) : child_(std::move(child)), log_(std::move(log)) {}

  ChildProcess child_;
  UniqueFd log_;
};

}  // namespace gpulane
