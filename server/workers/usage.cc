#include "server/workers/usage.h"

#include <algorithm>

namespace gpulane {
namespace {

// The part of its last few seconds in which it had work on the device, running or not.
double BusyPart(const GpuShare& share, int64_t now_ns) {
  const Worker& worker = *share.worker;
  const int64_t begin_ns = std::max(
      {now_ns - Activity::kMemoryNs + kSecond, worker.joined_ns, share.activity.known_since_ns()});
  if (worker.heard_at_ns <= begin_ns) return 0;
  return std::min(share.activity.During(begin_ns, worker.heard_at_ns, /*carries_on=*/false).part,
                  1.0);
}

// A bulk worker has work queued while it waits for its turn too.
double WantedPart(const GpuShare& bulk, int64_t now_ns) {
  const v1::Grant& grant = bulk.orders.grant();
  if (grant.paused_until_ns() != 0 && bulk.up_to_date()) return 0;
  const bool timed = grant.takes_turns() || grant.time_permille() > 0;
  return std::min(BusyPart(bulk, now_ns), timed ? 1 - bulk.held_part : 1);
}

}  // namespace

std::optional<double> TimeShareOf(const GpuShare& share, const std::vector<GpuShare*>& shares,
                                  double bulk_minimum_share, int64_t now_ns) {
  if (!share.claim.can_use_gate()) return std::nullopt;
  // Bulk workers divide what is left by those that interrupt or pause them.
  double left = 1;
  double wanted = 0;
  for (const GpuShare* other : shares) {
    const v1::Grant& grant = other->orders.grant();
    if (!other->claim.realtime) {
      wanted += WantedPart(*other, now_ns);
    } else if (grant.gate_kernels() || grant.preempts()) {
      left -= BusyPart(*other, now_ns);
    }
  }
  const double assured = std::min(wanted, bulk_minimum_share);
  if (share.claim.realtime)
    return std::min(BusyPart(share, now_ns), left < assured ? 1 - assured : 1);
  left = std::max(left, assured);
  return WantedPart(share, now_ns) * (wanted > left ? left / wanted : 1);
}

void NoteHeldTime(GpuShare& bulk, const JobStats& jobs) {
  if (jobs.span_ns == 0) return;
  const auto span_ns = static_cast<double>(jobs.span_ns);
  const uint64_t held_ns =
      bulk.part < jobs.devices.size() ? jobs.devices[bulk.part].gated_ns : jobs.gated_ns;
  const double weight = std::min(span_ns / (2.0 * kSecond), 1.0);
  bulk.held_part = std::clamp(
      bulk.held_part + weight * (static_cast<double>(held_ns) / span_ns - bulk.held_part), 0.0,
      1.0);
}

}  // namespace gpulane
