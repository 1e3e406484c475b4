#include "server/policy/gating.h"

#include <algorithm>

#include "common/units.h"

namespace gpulane {
namespace {

// An SM runs 16 warps of dependent arithmetic as fast as one: 4 schedulers, 4 cycles of latency.
// Half as many again still counts as about as fast.
constexpr uint64_t kWarpsPerSm = 24;

// The part of its period that notice and run time may fill. The two thresholds differ so that a
// worker near them does not flap.
constexpr double kFullWhileGating = 0.9;
constexpr double kFullOtherwise = 0.75;

bool FitsInReservation(const Capacity& capacity, const Claim& claim) {
  // On the host device a realtime job is one thread.
  return capacity.host() || claim.job.warps() <= claim.reserve_sms * kWarpsPerSm;
}

// The longest stretch between two waits of the bulk workers that it would gate.
int64_t NoticeNs(std::span<const Claim> claims, const Gating& gating) {
  int64_t notice_ns = 0;
  for (const Claim& claim : claims) {
    if (!claim.realtime && (claim.copies() ? gating.copies : gating.kernels)) {
      notice_ns = std::max(notice_ns, claim.span_ns);
    }
  }
  return notice_ns;
}

}  // namespace

Gating DecideGating(const Capacity& capacity, const Claim& realtime, std::span<const Claim> claims,
                    const Policy& policy) {
  if (!policy.gate || realtime.gate == v1::GATE_OFF) return {};
  if (realtime.gate == v1::GATE_ON) return {.kernels = true, .copies = true};

  const bool reserved = policy.partition != Policy::Partition::kNone;
  const bool by_kernel = policy.kernel_copies && realtime.job.copy_bytes() <= kKernelCopyBytes;
  Gating gating{.kernels = !reserved || !FitsInReservation(capacity, realtime),
                .copies = realtime.job.copy_bytes() > 0 && !by_kernel};
  if (!gating.kernels && !gating.copies) return {};

  const auto busy_ns = static_cast<double>(NoticeNs(claims, gating) + realtime.run_ns);
  const auto period_ns = static_cast<double>(realtime.job.period_ns());
  if (period_ns == 0 ||
      busy_ns < period_ns * (realtime.gating ? kFullWhileGating : kFullOtherwise)) {
    return gating;
  }
  return {.why_not = fmt::format(
              "{} does not use the gate: a bulk kernel and its own job ({}) would fill its {} "
              "period; --slice shortens bulk kernels",
              realtime.name, FormatTime(busy_ns), FormatTime(period_ns))};
}

}  // namespace gpulane
