#include "worker/runtime/schedule.h"

#include <gtest/gtest.h>

#include <cmath>

namespace gpulane {
namespace {

constexpr int64_t kPeriod = 1000;

// The mean and standard deviation of the gaps, in periods.
std::pair<double, double> Spread(Arrivals arrivals) {
  constexpr int kGaps = 100'000;
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < kGaps; ++i) {
    const double gap = static_cast<double>(GapNs({arrivals, kPeriod}, i)) / kPeriod;
    sum += gap;
    squares += gap * gap;
  }
  return {sum / kGaps, std::sqrt(squares / kGaps - sum * sum / kGaps / kGaps)};
}

TEST(ScheduleTest, GapsFollowTheirDistributions) {
  for (const auto& [arrivals, deviation] : {std::pair(Arrivals::kPeriodic, 0.0),
                                            {Arrivals::kJittered, 1 / std::sqrt(12)},
                                            {Arrivals::kPoisson, 1.0}}) {
    EXPECT_NEAR(Spread(arrivals).first, 1, 0.01);
    EXPECT_NEAR(Spread(arrivals).second, deviation, 0.02);
  }
}

TEST(ScheduleTest, TheSeedChoosesTheGaps) {
  const auto gap = [](uint64_t seed) { return GapNs({Arrivals::kPoisson, 1'000'000, 0, seed}, 3); };
  EXPECT_EQ(gap(1), gap(1));
  EXPECT_NE(gap(1), gap(2));
}

TEST(ScheduleTest, AStallDelaysNoArrival) {
  abi::Progress progress{};
  Schedule schedule({Arrivals::kPeriodic, kPeriod}, progress, 1);
  for (int64_t i = 0; i < 10; ++i) EXPECT_EQ(schedule.Take(1'000'000).due_ns, 1 + i * kPeriod);
}

TEST(ScheduleTest, WarmUpCountsTowardNeitherJobsNorDuration) {
  for (const ScheduleSpec& limited :
       {ScheduleSpec{.duration_ns = 5 * kPeriod}, ScheduleSpec{.jobs = 5}}) {
    ScheduleSpec spec = limited;
    spec.arrivals = Arrivals::kPeriodic;
    spec.period_ns = kPeriod;
    spec.warmup_ns = 3 * kPeriod;
    abi::Progress progress{};
    Schedule schedule(spec, progress, 1);
    std::string taken;
    while (schedule.HasDue(1'000'000)) taken += schedule.Take(1'000'000).counted ? 'J' : 'w';
    EXPECT_EQ(taken, "wwwJJJJJ");
  }
}

TEST(ScheduleTest, ASecondJobProcessContinuesTheSameSequence) {
  const ScheduleSpec spec{Arrivals::kPoisson, kPeriod};
  abi::Progress unbroken{};
  abi::Progress restarted{};
  Schedule reference(spec, unbroken, 1);
  for (int64_t i = 0; i < 10; ++i) {
    EXPECT_EQ(Schedule(spec, restarted, 1 + i * 777).Take(0).due_ns, reference.Take(0).due_ns);
  }
}

}  // namespace
}  // namespace gpulane
