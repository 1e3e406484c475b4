#pragma once

#include <map>
#include <string>

#include "client/analysis/verdict.h"
#include "common/reports/histogram.h"

namespace gpulane {

// Follows a run while it is measured: the GPU's clock, and the realtime workers' latency over time.
class Observer {
 public:
  explicit Observer(std::string device_uuid) : device_uuid_(std::move(device_uuid)) {}

  // The figures are those since the run began.
  void Look(double seconds, const WorkerReports& figures);
  // Leaves of each worker's detail what pictures need.
  void AddTo(Trial& trial);

 private:
  struct Course {
    Histogram so_far;
    v1::Detail detail;
  };

  const std::string device_uuid_;
  v1::Clocks clocks_;
  uint64_t throttle_reasons_ = 0;
  std::map<std::string, Course> courses_;
};

}  // namespace gpulane
