#pragma once

#include "gpulane/v1/session.pb.h"

namespace gpulane {

// See WorkerReport.launch_floor_us.
inline double LaunchFloorUs(const v1::Thresholds& calibration, const v1::JobProfile& job) {
  if (job.launch() == v1::JobProfile::RESIDENT) return calibration.resident_floor_us();
  return job.launch() == v1::JobProfile::GRAPH ? calibration.graph_floor_us()
                                               : calibration.stream_floor_us();
}

}  // namespace gpulane
