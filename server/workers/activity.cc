#include "server/workers/activity.h"

#include <algorithm>

namespace gpulane {
namespace {

constexpr size_t kMostSpans = 256;
constexpr double kLeastPart = 0.25;

}  // namespace

bool Activity::Presence::Outweighs(const Presence& other) const {
  if (part < kLeastPart) return false;
  if (part > 2 * other.part || other.part > 2 * part) return part > other.part;
  return longest_ns > other.longest_ns;
}

void Activity::Add(const v1::SyncRequest& report, int64_t now_ns) {
  for (const v1::BusySpan& span : report.busy()) {
    if (0 < span.begin_ns() && span.begin_ns() < span.end_ns() &&
        span.end_ns() < now_ns + kMemoryNs && span.busy_ns() > 0 && span.longest_ns() >= 0)
      spans_.push_back(span);
  }
  while (spans_.size() > kMostSpans ||
         (!spans_.empty() && spans_.front().end_ns() < now_ns - 2 * kMemoryNs)) {
    known_since_ns_ = spans_.front().end_ns();
    spans_.pop_front();
  }
}

Activity::Presence Activity::During(int64_t begin_ns, int64_t end_ns, bool carries_on) const {
  Presence presence;
  double heaviest = 0;
  for (const v1::BusySpan& span : spans_) {
    const int64_t until_ns =
        carries_on && &span == &spans_.back() ? end_ns : std::min(end_ns, span.end_ns());
    const int64_t overlap_ns = until_ns - std::max(begin_ns, span.begin_ns());
    if (overlap_ns <= 0) continue;
    const double density = std::min(1.0, static_cast<double>(span.busy_ns()) /
                                             static_cast<double>(span.end_ns() - span.begin_ns()));
    const double part =
        density * static_cast<double>(overlap_ns) / static_cast<double>(end_ns - begin_ns);
    presence.part = std::min(1.0, presence.part + part);
    if (part > heaviest) presence.longest_ns = span.longest_ns();
    heaviest = std::max(heaviest, part);
  }
  return presence;
}

}  // namespace gpulane
