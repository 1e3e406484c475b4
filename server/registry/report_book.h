#pragma once

#include <cstdint>
#include <list>
#include <string>

#include "common/status.h"
#include "gpulane/v1/coordinator.pb.h"
#include "server/registry/history.h"

namespace gpulane {

// The figures of every worker, living or ended. Not thread-safe.
class ReportBook {
 public:
  struct Page {
    // Name, class, device, workload, state and failure; the figures come from `history`.
    v1::WorkerReport heading;
    std::string experiment;
    History history;
    int64_t closed_ns = 0;  // When its processes were gone.
  };

  // The page stays valid at least until it is closed.
  Page& Open() { return pages_.emplace_back(); }
  // Beyond a bound, the pages of the workers that ended first are dropped.
  void Close(Page& page, int64_t now_ns);
  // Empties the experiment's open pages, and drops its closed ones.
  void Forget(const std::string& experiment);

  absl::StatusOr<v1::Report> Read(const v1::GetReportRequest& request, int64_t now_ns) const;

 private:
  std::list<Page> pages_;
};

}  // namespace gpulane
