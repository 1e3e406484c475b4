// Reports as text, for `gpuctl report` and for a worker's own summary.
#pragma once

#include <string>
#include <vector>

#include "common/base/table.h"
#include "gpulane/v1/report.pb.h"

namespace gpulane {

// Heads every output that comes from the host device.
inline constexpr const char* kCpuFiguresNotice =
    "Host device: these are CPU figures, not GPU figures, and MPS is not in use.\n";

std::string ReportText(const v1::Report& report);

// Its parts.
Table CountsTable(const v1::Report& report);
Table TimesTable(const v1::Report& report);
Table SlowestTable(const v1::Report& report, const char* heading = "WORKER");
std::vector<std::string> Remarks(const v1::Report& report);
// "it waited behind train (1.50 ms at a time)".
std::string WhySlow(const v1::SlowJob& job);

// "realtime", "warming up".
std::string Word(v1::WorkerClass worker_class);
std::string Word(v1::WorkerState state);

// A time in microseconds, or "-" if there is none.
std::string TimeCell(bool present, double us);

}  // namespace gpulane
