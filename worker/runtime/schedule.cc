#include "worker/runtime/schedule.h"

#include <cmath>

namespace gpulane {
namespace {

// One process at a time writes the progress, and nothing else is published with it.
constexpr auto kRelaxed = std::memory_order_relaxed;

// SplitMix64's output function.
uint64_t Scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

int64_t GapNs(const ScheduleSpec& spec, uint64_t arrival) {
  if (spec.arrivals == Arrivals::kPeriodic) return spec.period_ns;
  const uint64_t bits = Scramble(Scramble(spec.seed) + (arrival + 1) * 0x9e3779b97f4a7c15);
  const double uniform = static_cast<double>(bits >> 11) * 0x1p-53;
  const double periods = spec.arrivals == Arrivals::kPoisson ? -std::log1p(-uniform)
                                                             : 1 + spec.jitter * (2 * uniform - 1);
  return std::llround(periods * static_cast<double>(spec.period_ns));
}

Schedule::Schedule(const ScheduleSpec& spec, abi::Progress& progress, int64_t now_ns)
    : spec_(spec), progress_(progress) {
  if (progress_.measure_from_ns.load(kRelaxed) == 0) {
    progress_.next_due_ns.store(now_ns, kRelaxed);
    progress_.measure_from_ns.store(now_ns + spec.warmup_ns, kRelaxed);
  }
}

int64_t Schedule::NextDueNs(int64_t now_ns) const {
  return open_loop() ? progress_.next_due_ns.load(kRelaxed) : now_ns;
}

bool Schedule::Ended(int64_t now_ns) const {
  if (spec_.jobs > 0 && progress_.counted.load(kRelaxed) >= spec_.jobs) return true;
  return spec_.duration_ns > 0 &&
         NextDueNs(now_ns) >= progress_.measure_from_ns.load(kRelaxed) + spec_.duration_ns;
}

Schedule::Job Schedule::Take(int64_t now_ns) {
  Job job{.due_ns = NextDueNs(now_ns), .index = progress_.counted.load(kRelaxed)};
  job.counted = job.due_ns >= progress_.measure_from_ns.load(kRelaxed);
  if (job.counted) progress_.counted.store(job.index + 1, kRelaxed);
  if (open_loop()) {
    const uint64_t arrival = progress_.arrivals.load(kRelaxed);
    int64_t next_ns = job.due_ns + GapNs(spec_, arrival);
    const int64_t measured_ns = next_ns - progress_.measure_from_ns.load(kRelaxed);
    if (spec_.quiet_ns > 0 && measured_ns > 0) {
      const int64_t cycle_ns = spec_.active_ns + spec_.quiet_ns;
      if (measured_ns % cycle_ns >= spec_.active_ns) next_ns += cycle_ns - measured_ns % cycle_ns;
    }
    progress_.next_due_ns.store(next_ns, kRelaxed);
    progress_.arrivals.store(arrival + 1, kRelaxed);
  }
  return job;
}

}  // namespace gpulane
