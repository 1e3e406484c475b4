#pragma once

#include <cstdint>

#include "common/abi/channel.h"

namespace gpulane {

enum class Arrivals : uint32_t { kPeriodic, kJittered, kPoisson, kFlatOut };

struct ScheduleSpec {
  Arrivals arrivals = Arrivals::kFlatOut;
  int64_t period_ns = 0;  // The mean gap.
  double jitter = 0.5;    // Jittered gaps are uniform within this part of the period, either way.
  uint64_t seed = 1;
  // If not 0: jobs come for `active_ns`, then none for `quiet_ns`, and so on.
  int64_t active_ns = 0;
  int64_t quiet_ns = 0;
  int64_t warmup_ns = 0;
  int64_t duration_ns = 0;  // After warm-up; 0 for no limit.
  uint64_t jobs = 0;        // After warm-up; 0 for no limit.
  uint32_t queue = 2;       // The most jobs in flight.
};

// The gap after arrival number `arrival`. It depends on nothing else, so a job process that takes
// over from another continues the same sequence.
int64_t GapNs(const ScheduleSpec& spec, uint64_t arrival);

// When jobs are due. Its position lives in shared memory, and outlasts the job process.
class Schedule {
 public:
  struct Job {
    int64_t due_ns = 0;
    bool counted = false;  // False during warm-up.
    uint64_t index = 0;    // Among the counted jobs.
  };

  // Begins at `now_ns`, unless an earlier job process has begun.
  Schedule(const ScheduleSpec& spec, abi::Progress& progress, int64_t now_ns);

  // Flat out, the next job is always due now.
  int64_t NextDueNs(int64_t now_ns) const;
  bool Ended(int64_t now_ns) const;
  bool HasDue(int64_t now_ns) const { return NextDueNs(now_ns) <= now_ns && !Ended(now_ns); }
  Job Take(int64_t now_ns);

 private:
  bool open_loop() const { return spec_.arrivals != Arrivals::kFlatOut; }

  ScheduleSpec spec_;
  abi::Progress& progress_;
};

}  // namespace gpulane
