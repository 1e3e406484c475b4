// Reports as text, for `gpuctl report` and for a worker's own summary.
#pragma once

#include <string>

#include "gpulane/v1/report.pb.h"

namespace gpulane {

// Heads every output that comes from the host device.
inline constexpr const char* kCpuFiguresNotice =
    "Host device: these are CPU figures, not GPU figures, and MPS is not in use.\n";

std::string ReportText(const v1::Report& report);

// "realtime", "warming up".
std::string Word(v1::WorkerClass worker_class);
std::string Word(v1::WorkerState state);

// A time in microseconds, or "-" if there is none.
std::string TimeCell(bool present, double us);

}  // namespace gpulane
