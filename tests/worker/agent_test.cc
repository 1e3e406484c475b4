// The pure parts of what runs inside users' programs, with time moved by hand.

#include <gtest/gtest.h>

#include <memory>

#include "common/abi/clock.h"
#include "worker/agent/launch_trail.h"
#include "worker/agent/mechanisms/gate/hold.h"
#include "worker/agent/mechanisms/gate/launch_pacer.h"

namespace gpulane {
namespace {

TEST(HostClockTest, ItCountsTheHostsWorkAndNotItsWaits) {
  HostClock clock;
  clock.Run(100);
  clock.Run(130);
  clock.Stop(150);
  clock.Stop(400);
  EXPECT_EQ(clock.Read(900), 50);
  clock.Run(1000);
  EXPECT_EQ(clock.Read(1020), 70);
}

TEST(ChannelTest, APauseDoesNotHoldWhileARankMayStillCatchUp) {
  const auto channel = std::make_unique<abi::Channel>();
  const int64_t queued_ns = NowNs();
  channel->collective_queued_ns = queued_ns;
  EXPECT_TRUE(channel->GrantHolds(queued_ns));
  channel->paused_until_ns = INT64_MAX;
  EXPECT_FALSE(channel->GrantHolds(queued_ns + abi::Lead::kFreshNs));
  EXPECT_TRUE(channel->GrantHolds(queued_ns + kSecond));
}

class HoldTest : public ::testing::Test {
 protected:
  HoldTest() {
    gate_->kernel_lanes = 1;
    gate_->facts[0].span_ns = kMillisecond;
    channel_->realtime = channel_->notice = true;
    channel_->gate_kernels = true;
    channel_->members_used = 2;
  }

  bool ClosedAt(int64_t now_ns) {
    hold_.Tend(now_ns, false);
    return !abi::Passes(gate_->lanes[0].word());
  }

  const std::unique_ptr<abi::Channel> channel_ = [] {
    auto channel = std::make_unique<abi::Channel>();
    channel->gate.lease_ns = 100 * kMillisecond;
    return channel;
  }();
  const std::unique_ptr<abi::Gate> gate_ = std::make_unique<abi::Gate>();
  Hold hold_{*channel_, channel_->members[0], *gate_};
};

TEST_F(HoldTest, OneProcessDoesNotOpenTheGateUnderAnother) {
  Hold sibling(*channel_, channel_->members[1], *gate_);
  hold_.Begin(kSecond, kSecond);
  sibling.Begin(kSecond, kSecond);
  hold_.End(2 * kSecond, 2 * kSecond);
  EXPECT_TRUE(ClosedAt(2 * kSecond));
  sibling.End(3 * kSecond, 3 * kSecond);
  EXPECT_FALSE(ClosedAt(3 * kSecond));
}

TEST_F(HoldTest, ForAPreemptingWorkerTheSwitchesAfterAJobCountAsBusy) {
  channel_->gate_kernels = false;
  channel_->slices = abi::Slices{.compute_us = 50'000};
  hold_.Begin(kSecond, kSecond);
  const int64_t end_ns = kSecond + kMillisecond;
  hold_.End(end_ns, end_ns);
  hold_.Tend(hold_.Tend(end_ns, false), false);
  EXPECT_EQ(abi::BusyClock::Since(0, channel_->busy.Read(2 * kSecond)), 1400 * kMicrosecond);
}

TEST_F(HoldTest, TimeInWhichSeveralProcessesAreBusyCountsOnce) {
  Hold sibling(*channel_, channel_->members[1], *gate_);
  const auto busy_ns = [&](int64_t now_ns) {
    return abi::BusyClock::Since(0, channel_->busy.Read(now_ns));
  };
  hold_.Begin(kSecond, kSecond);
  sibling.Begin(2 * kSecond, 2 * kSecond);
  hold_.End(3 * kSecond, 3 * kSecond);
  EXPECT_EQ(busy_ns(4 * kSecond), 3 * kSecond);
  sibling.End(5 * kSecond, 5 * kSecond);
  EXPECT_EQ(busy_ns(9 * kSecond), 4 * kSecond);
}

TEST_F(HoldTest, APauseKeepsItClosedAfterTheNextJobAndThenEnds) {
  channel_->solo_pause_ns = 40 * kMillisecond;
  hold_.Begin(kSecond, kSecond);
  EXPECT_EQ(hold_.End(kSecond + 5, kSecond + 5).since_ns, kSecond);
  EXPECT_TRUE(ClosedAt(kSecond + 39 * kMillisecond));
  EXPECT_FALSE(ClosedAt(kSecond + 41 * kMillisecond));
}

TEST_F(HoldTest, AnAnnouncementClosesItASpanAheadAndLapsesIfNoJobComes) {
  hold_.Announce(kSecond, 2 * kSecond);
  EXPECT_FALSE(ClosedAt(2 * kSecond - 2 * kMillisecond));
  EXPECT_TRUE(ClosedAt(2 * kSecond - kMillisecond));
  EXPECT_FALSE(ClosedAt(2 * kSecond + 11 * kMillisecond));
}

TEST_F(HoldTest, ShortWorkRunsOnUntilNearerTheDueTime) {
  hold_.Announce(kSecond, 2 * kSecond);
  const auto closed_grades = [&](int64_t before_us) {
    hold_.Tend(2 * kSecond - before_us * kMicrosecond, false);
    uint32_t grades = 0;
    while (grades < abi::kGrades && !abi::Passes(gate_->lanes[0].word(grades))) ++grades;
    return grades;
  };
  EXPECT_EQ(closed_grades(900), 1U);
  EXPECT_EQ(closed_grades(400), 2U);
  EXPECT_EQ(closed_grades(200), 3U);
  abi::ExpireLeases(*gate_, 0, 3 * kSecond);
  EXPECT_EQ(gate_->lanes[0].bits(), 0U);
}

TEST_F(HoldTest, AJobUsesUpItsOwnAnnouncementButNotTheNextOnes) {
  hold_.Announce(kSecond, 2 * kSecond);
  hold_.Begin(kSecond, kSecond);
  hold_.End(kSecond + 5, kSecond + 5);
  EXPECT_TRUE(ClosedAt(2 * kSecond));
  hold_.Begin(2 * kSecond, 2 * kSecond);
  hold_.End(2 * kSecond + 5, 2 * kSecond + 5);
  EXPECT_FALSE(ClosedAt(2 * kSecond + 6));
}

TEST_F(HoldTest, WithAPeriodEachBurstAnnouncesTheNext) {
  channel_->period_ns = kSecond;
  hold_.Begin(kSecond, kSecond);
  hold_.End(kSecond + 5, kSecond + 5);
  EXPECT_FALSE(ClosedAt(2 * kSecond - 2 * kMillisecond));
  EXPECT_TRUE(ClosedAt(2 * kSecond - kMillisecond));
}

TEST_F(HoldTest, ItStaysClosedThroughGapsOnlyOnceThoseHaveBeenShort) {
  std::vector<bool> closed;
  for (int64_t now_ns = kSecond; closed.size() < 4; now_ns += kMillisecond + 30 * kMicrosecond) {
    hold_.Begin(now_ns, now_ns);
    hold_.End(now_ns + kMillisecond, now_ns + kMillisecond);
    closed.push_back(ClosedAt(now_ns + kMillisecond + 20 * kMicrosecond));
  }
  EXPECT_EQ(closed, (std::vector{false, false, true, true}));
  EXPECT_FALSE(ClosedAt(kSecond + 5 * kMillisecond));
}

TEST(LaunchPacerTest, ShortKernelsShareAWaitAndALongOneHasItsOwnAndSetsTheSpan) {
  LaunchPacer pacer(200 * kMicrosecond);
  LaunchPacer::Pace pace;
  int waits = 0;
  int samples = 0;
  for (int step = 0; step < 1000; ++step) {
    for (int kernel = 0; kernel <= 40; ++kernel) {
      // The first of each takes long, as when it has to be loaded.
      const int64_t ns = step == 0 ? kSecond : (kernel == 40 ? 700 : 10) * kMicrosecond;
      const LaunchPacer::Decision decision = pacer.Decide(pace, kernel, 100);
      if (decision.sample != 0) pacer.AddSample(decision.sample, ns);
      if (step < 500) continue;
      EXPECT_EQ(decision.wait, kernel % 20 == 0) << kernel;
      waits += decision.wait ? 1 : 0;
      samples += decision.sample != 0 ? 1 : 0;
    }
  }
  EXPECT_EQ(waits, 1500);
  EXPECT_LT(samples, 500 * 41 / 100);
  EXPECT_EQ(pacer.SpanNs(), 700 * kMicrosecond);
}

}  // namespace
}  // namespace gpulane
