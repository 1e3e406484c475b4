#include "worker/runtime/cuda/gpu_clock.h"

#include <algorithm>
#include <cmath>

#include "common/abi/clock.h"

extern "C" const char gpulane_clock_kernels[];

namespace gpulane::cuda {
namespace {

constexpr int64_t kFirstIntervalNs = 200 * kMicrosecond;
constexpr int64_t kIntervalNs = 100 * kMillisecond;
// A reading starts at a busy moment if no quiet one has come for this long.
constexpr int64_t kOverdueNs = 200 * kMillisecond;
// Past this, a reading is left to end loosely rather than spun for.
constexpr int64_t kLongestSpinNs = 25 * kMillisecond;
constexpr uint64_t kFirstReadings = 4;

}  // namespace

Module GpuClock::LoadKernels() { return Module(gpulane_clock_kernels); }

GpuClock::GpuClock(const Device& device, const Module& clock_module, Source source,
                   int stream_priority)
    : source_(source),
      tick_ns_(device.TimerTickNs()),
      kernel_(clock_module),
      stream_(MakeStream(stream_priority)),
      words_(MakeMappedArray<StampPair>(2)),
      anchor_(MakeEvent()),
      pending_(MakeEvent()) {
  while (readings_ < kFirstReadings) {
    BeginReading(NowNs());
    while (reading_) Tend(NowNs(), /*quiet=*/false);
  }
  interval_ns_ = kFirstIntervalNs;
}

// The kernel may still have to write its answer.
GpuClock::~GpuClock() { Api().cuStreamSynchronize(stream_.get()); }

bool GpuClock::Tend(int64_t now_ns, bool quiet) {
  if (!reading_) {
    if (now_ns < began_ns_ + interval_ns_ + (quiet ? 0 : kOverdueNs)) return false;
    BeginReading(now_ns);
  }
  __atomic_store_n(&words_[0].first, now_ns, __ATOMIC_RELAXED);
  if (FinishReading()) return false;
  if (now_ns - began_ns_ < kLongestSpinNs) return true;
  Ended(Api().cuStreamQuery(stream_.get()), "reading the GPU's clock");
  return false;
}

void GpuClock::BeginReading(int64_t now_ns) {
  words_[0].first = now_ns;
  words_[1].Clear();
  kernel_.Launch(stream_.get(), 1, 1, {.host_now = &words_[0].first, .reading = &words_[1]});
  if (source_ == Source::kEvents) GPULANE_CUDA(cuEventRecord, pending_.get(), stream_.get());
  reading_ = true;
  began_ns_ = now_ns;
  // The rate is unknown at first, and each reading allows a longer wait for the next.
  interval_ns_ = std::min(interval_ns_ * 3 / 2, kIntervalNs);
}

bool GpuClock::FinishReading() {
  const StampPair& answer = words_[1];
  if (!answer.Filled()) return false;
  const bool events = source_ == Source::kEvents;
  if (events && !Ended(Api().cuEventQuery(pending_.get()), "cuEventQuery")) return false;
  const int64_t latest_ns = NowNs();
  if (events) {
    anchor_ns_ = readings_ == 0 ? 0 : EventTimeNs(pending_.get());
    std::swap(anchor_, pending_);
  }
  map_.Add({.device_ns = events ? anchor_ns_ : static_cast<int64_t>(answer.second),
            .earliest_ns = static_cast<int64_t>(answer.first) - tick_ns_,
            .latest_ns = latest_ns});
  reading_ = false;
  ++readings_;
  return true;
}

int64_t GpuClock::EventTimeNs(CUevent event) const {
  float ms = 0;
  GPULANE_CUDA(cuEventElapsedTime, &ms, anchor_.get(), event);
  return anchor_ns_ + std::llround(static_cast<double>(ms) * 1e6);
}

ClockMap::HostTime GpuClock::ToHost(uint64_t global_timer_ns) const {
  ClockMap::HostTime time = map_.ToHost(static_cast<int64_t>(global_timer_ns));
  time.error_ns += tick_ns_;
  return time;
}

ClockMap::HostTime GpuClock::ToHost(CUevent event) const {
  return ToHost(static_cast<uint64_t>(EventTimeNs(event)));
}

}  // namespace gpulane::cuda
