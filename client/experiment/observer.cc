#include "client/experiment/observer.h"

#include <array>

#include "common/gpu/nvml.h"
#include "common/reports/job_stats.h"

namespace gpulane {
namespace {

// NVML's bits. Being idle, or at a clock that the operator has set, is not throttling.
constexpr std::array<std::pair<uint64_t, const char*>, 5> kThrottleReasons = {
    {{0x4, "power cap"},
     {0x8, "hardware slowdown"},
     {0x10, "sync boost"},
     {0x60, "heat"},
     {0x80, "power brake"}}};

}  // namespace

void Observer::Look(double seconds, const WorkerReports& figures) {
  if (const std::optional<ClockReading> clock = ClockOfGpu(device_uuid_)) {
    clocks_.set_lowest_mhz(
        clocks_.highest_mhz() == 0 ? clock->sm_mhz : std::min(clocks_.lowest_mhz(), clock->sm_mhz));
    clocks_.set_highest_mhz(std::max(clocks_.highest_mhz(), clock->sm_mhz));
    throttle_reasons_ |= clock->throttle_reasons;
  }
  for (const v1::WorkerReport& worker : figures) {
    absl::StatusOr<Histogram> latency = FromProto(worker.detail().latency());
    Course& course = courses_[worker.name()];
    if (worker.class_() != v1::REALTIME || !latency.ok() ||
        latency->count() <= course.so_far.count())
      continue;
    v1::Moment& moment = *course.detail.add_timeline();
    moment.set_seconds(seconds);
    Summarize(latency->Since(course.so_far), *moment.mutable_latency());
    course.so_far = *std::move(latency);
  }
}

void Observer::AddTo(Trial& trial) {
  trial.clocks = clocks_;
  for (const auto& [bits, reason] : kThrottleReasons) {
    if ((throttle_reasons_ & bits) != 0) trial.clocks.add_throttled_by(reason);
  }
  for (v1::WorkerReport& worker : trial.together) {
    v1::Detail& detail = courses_[worker.name()].detail;
    *detail.mutable_latency() = worker.detail().latency();
    worker.clear_detail();
    if (worker.class_() == v1::REALTIME) *worker.mutable_detail() = detail;
  }
}

}  // namespace gpulane
