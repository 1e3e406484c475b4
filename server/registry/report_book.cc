#include "server/registry/report_book.h"

#include <algorithm>
#include <limits>
#include <map>

#include "common/report_text.h"
#include "common/text.h"
#include "common/units.h"

namespace gpulane {
namespace {

constexpr long kMostClosedPages = 256;

bool Closed(const ReportBook::Page& page) { return page.closed_ns != 0; }

// The workers of one class. Their jobs merge; their time is counted once where it overlaps.
struct ClassTotal {
  JobStats stats;
  std::vector<std::pair<int64_t, int64_t>> spans;

  uint64_t CoveredNs() {
    std::ranges::sort(spans);
    uint64_t covered_ns = 0;
    int64_t until_ns = std::numeric_limits<int64_t>::min();
    for (const auto& [begin_ns, end_ns] : spans) {
      covered_ns += std::max(end_ns, until_ns) - std::max(begin_ns, until_ns);
      until_ns = std::max(end_ns, until_ns);
    }
    return covered_ns;
  }
};

}  // namespace

void ReportBook::Close(Page& page, int64_t now_ns) {
  page.closed_ns = now_ns;
  if (std::ranges::count_if(pages_, Closed) <= kMostClosedPages) return;
  pages_.erase(std::ranges::min_element(pages_, {}, [](const Page& other) {
    return Closed(other) ? other.closed_ns : std::numeric_limits<int64_t>::max();
  }));
}

void ReportBook::Forget(const std::string& experiment) {
  std::erase_if(pages_,
                [&](const Page& page) { return page.experiment == experiment && Closed(page); });
  for (Page& page : pages_) {
    if (page.experiment == experiment) page.history = {};
  }
}

absl::StatusOr<v1::Report> ReportBook::Read(const v1::GetReportRequest& request,
                                            int64_t now_ns) const {
  int64_t from_ns = std::numeric_limits<int64_t>::min();
  if (!request.since().empty()) {
    const absl::StatusOr<int64_t> since_ns = ParsePositiveTimeNs(request.since());
    if (!since_ns.ok()) return Prefixed("--since", since_ns.status());
    from_ns = now_ns - *since_ns;
  }
  v1::Report report;
  std::map<v1::WorkerClass, ClassTotal> classes;
  bool name_known = request.worker().empty();
  for (const Page& page : pages_) {
    if (page.experiment != request.experiment()) continue;
    if (!request.worker().empty() && page.heading.name() != request.worker()) continue;
    name_known = true;
    if (Closed(page) && page.closed_ns < from_ns) continue;

    const History::Excerpt excerpt = page.history.Since(from_ns);
    v1::WorkerReport& worker = *report.add_workers() = page.heading;
    Summarize(excerpt.stats, worker);
    worker.mutable_not_in_force()->Add(excerpt.not_in_force.begin(), excerpt.not_in_force.end());
    ClassTotal& total = classes[worker.class_()];
    total.stats.Merge(excerpt.stats);
    total.spans.emplace_back(excerpt.end_ns - excerpt.stats.span_ns, excerpt.end_ns);
  }
  if (!name_known) {
    return NotFound("no worker is named \"{}\"; `gpuctl report` lists them all",
                    Printable(request.worker()));
  }
  for (auto& [worker_class, total] : classes) {
    v1::WorkerReport& merged = *report.add_classes();
    merged.set_name("all " + Word(worker_class));
    merged.set_class_(worker_class);
    total.stats.span_ns = total.CoveredNs();
    Summarize(total.stats, merged);
  }
  return report;
}

}  // namespace gpulane
