#pragma once

#include <prometheus/metric_family.h>

#include <vector>

#include "gpulane/v1/report.pb.h"
#include "gpulane/v1/status.pb.h"

namespace gpulane {

// docs/fleet.md lists them. The report must have its histograms. Only living workers have series,
// which bounds their number. Pure.
std::vector<prometheus::MetricFamily> MetricsOf(const v1::Status& status, const v1::Report& report);

}  // namespace gpulane
