#pragma once

#include <string>
#include <vector>

#include "gpulane/v1/report.pb.h"
#include "gpulane/v1/status.pb.h"

namespace gpulane {

struct TopView {
  std::string window = "5s";  // What the report covers.
  v1::Status status;
  v1::Report report;
  v1::Events events;
  std::string trouble;  // Why those are out of date, if they are.
};

// One screen of `gpuctl top`, within that size. A narrow one has fewer columns.
std::vector<std::string> TopLines(const TopView& view, size_t width, size_t height);

}  // namespace gpulane
