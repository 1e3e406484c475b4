#pragma once

#include <string>

#include "common/base/backoff.h"
#include "common/base/log.h"
#include "gpulane/v1/session.pb.h"

namespace gpulane {

// When a job process or a command that has failed starts again.
class Restarts {
 public:
  // Returns false if it has failed too often in a row.
  bool Schedule(const std::string& cause) {
    const int64_t wait_ns = backoff_.Extend(NowNs());
    if (backoff_.in_a_row() > kMostInARow) return false;
    Warn("{}. Starting it again in {} s.", cause, wait_ns / kSecond);
    ++count_;
    cause_ = cause;
    return true;
  }

  bool Due() const { return backoff_.Due(NowNs()); }
  // Of the latest.
  const std::string& cause() const { return cause_; }

  void Describe(v1::SyncRequest& state) const {
    state.set_restarts(count_);
    state.set_restart_cause(cause_);
    state.set_backing_off(!Due());
  }

 private:
  static constexpr int kMostInARow = 10;

  Backoff backoff_;
  uint32_t count_ = 0;
  std::string cause_;
};

}  // namespace gpulane
