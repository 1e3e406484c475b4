#pragma once

#include <string>

#include "gpulane/v1/trace.pb.h"

namespace gpulane {

// In the Trace Event format, which Perfetto and Chromium open. Each worker is a process.
std::string ToTraceEvents(const v1::Trace& trace);

// What is in it and what is missing, for people.
std::string TraceSummary(const v1::Trace& trace);

}  // namespace gpulane
