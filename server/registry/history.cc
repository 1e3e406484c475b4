#include "server/registry/history.h"

#include <algorithm>
#include <limits>

namespace gpulane {
namespace {

constexpr size_t kMostSlices = 96;
constexpr size_t kMostLapses = 8;

}  // namespace

void History::Add(int64_t now_ns, const JobStats& stats,
                  const std::vector<std::string>& not_in_force) {
  slices_.push_back({.begin_ns = now_ns, .end_ns = now_ns, .stats = stats});
  if (slices_.size() > kMostSlices) MergeTwoSlices(now_ns);
  for (const std::string& cause : not_in_force) lapses_[cause] = now_ns;
  while (lapses_.size() > kMostLapses) {
    lapses_.erase(std::ranges::min_element(lapses_, {}, [](auto& lapse) { return lapse.second; }));
  }
}

// Merges the neighbours that together are shortest for their age.
void History::MergeTwoSlices(int64_t now_ns) {
  auto best = slices_.begin();
  double least = std::numeric_limits<double>::infinity();
  for (auto older = slices_.begin(); older + 1 != slices_.end(); ++older) {
    const int64_t end_ns = (older + 1)->end_ns;
    const double coarseness =
        static_cast<double>(end_ns - older->begin_ns) / static_cast<double>(now_ns - end_ns + 1);
    if (coarseness < least) {
      least = coarseness;
      best = older;
    }
  }
  best->end_ns = (best + 1)->end_ns;
  best->stats.Extend((best + 1)->stats);
  slices_.erase(best + 1);
}

History::Excerpt History::Since(int64_t from_ns) const {
  Excerpt excerpt;
  for (const Slice& slice : slices_) {
    if (slice.end_ns < from_ns) continue;
    excerpt.stats.Extend(slice.stats);
    excerpt.end_ns = slice.end_ns;
  }
  for (const auto& [cause, last_ns] : lapses_) {
    if (last_ns >= from_ns) excerpt.not_in_force.push_back(cause);
  }
  return excerpt;
}

}  // namespace gpulane
