// Job records, from the ring to statistics, and the checks of a job's result.

#include <gtest/gtest.h>

#include <memory>

#include "common/reports/report_text.h"
#include "common/reports/why_slow.h"
#include "gpulane/v1/session.pb.h"
#include "worker/driver/job_error.h"
#include "worker/supervisor/session/activity_log.h"
#include "worker/supervisor/session/record_aggregator.h"
#include "worker/workloads/host_workloads.h"

namespace gpulane {
namespace {

constexpr int64_t kDeadline = 100;

abi::JobRecord Job(uint64_t index, int64_t latency_ns) {
  const int64_t due = 1000 * static_cast<int64_t>(index + 1);
  return {index, due, due + 1, due + 10, due + 40, due + latency_ns};
}

abi::JobRecord Drops(uint64_t last_index, uint32_t count) {
  return {.index = last_index, .dropped = count};
}

JobStats Fold(const std::vector<abi::JobRecord>& records, uint64_t unfinished = 0) {
  RecordAggregator figures(kDeadline);
  for (const abi::JobRecord& record : records) {
    figures.Add(record, 1000);
    figures.TakeInterval();
  }
  figures.EndProcess(unfinished);
  figures.TakeInterval();
  return figures.total();
}

TEST(RecordAggregatorTest, TimesCountFromWhenTheJobWasDue) {
  const JobStats stats = Fold({Job(0, 50), Job(1, 60)});
  EXPECT_EQ(stats.queue_delay.max_ns(), 10U);
  EXPECT_EQ(stats.run_time.max_ns(), 30U);
  EXPECT_EQ(stats.latency.max_ns(), 60U);
  EXPECT_EQ(stats.span_ns, 1060U);
  EXPECT_EQ(stats.deadline_misses, 0U);
}

TEST(RecordAggregatorTest, AStreakSpansIntervalsAndEndsAtAJobOnTime) {
  const JobStats stats = Fold({Job(0, 101), Job(1, 101), Job(2, 100), Job(3, 101)});
  EXPECT_EQ(stats.deadline_misses, 3U);
  EXPECT_EQ(stats.longest_miss_streak, 2U);
}

TEST(RecordAggregatorTest, DropsJoinAStreakInTheOrderThatTheyWereDue) {
  // Late, on time, dropped, dropped, late: the drops were recorded first.
  const JobStats stats = Fold({Drops(3, 2), Job(0, 200), Job(1, 50), Job(4, 200), Job(5, 50)});
  EXPECT_EQ(stats.dropped, 2U);
  EXPECT_EQ(stats.deadline_misses, 4U);
  EXPECT_EQ(stats.longest_miss_streak, 3U);
}

TEST(RecordAggregatorTest, AnUnfinishedJobIsAMiss) {
  const JobStats stats = Fold({Job(0, 200)}, /*unfinished=*/2);
  EXPECT_EQ(stats.unfinished, 2U);
  EXPECT_EQ(stats.longest_miss_streak, 3U);
}

TEST(RecordAggregatorTest, ARecordWithTimesOutOfOrderIsCountedAsLost) {
  const JobStats stats = Fold({Job(0, -5)});
  EXPECT_EQ(stats.lost_records, 1U);
  EXPECT_EQ(stats.latency.count(), 0U);
}

// One worker's jobs, one after another, as far as its report. Times are in microseconds.
class UnknownWaitTest : public ::testing::Test {
 protected:
  struct Shape {
    int64_t late = 0;
    int64_t waited = 0;
    int64_t ran = 0;
    int64_t unseen = 0;
    uint32_t flags = 0;
    uint64_t signature = 0;
  };

  void Add(int jobs, const Shape& shape) {
    for (int i = 0; i < jobs; ++i) {
      abi::JobRecord job{.due_ns = now_ns_, .flags = shape.flags, .signature = shape.signature};
      job.submitted_ns = job.due_ns + shape.late * 1000;
      job.started_ns = job.submitted_ns + shape.waited * 1000;
      now_ns_ = job.observed_ns = job.finished_ns = job.started_ns + shape.ran * 1000;
      job.unseen_wait_ns = shape.unseen * 1000;
      figures_.Add(job, 1);
    }
  }

  // By way of the wire.
  v1::WorkerReport Report() {
    figures_.TakeInterval();
    v1::Interval interval;
    ToInterval(figures_.total(), interval);
    v1::WorkerReport report;
    report.set_class_(v1::REALTIME);
    report.set_deadline_us(25'000);
    Summarize(FromInterval(interval).value(), report);
    return report;
  }

  static constexpr uint32_t kBurst = abi::JobRecord::kBurst;
  static constexpr uint32_t kUntimed = kBurst | abi::JobRecord::kStartUnknown;
  RecordAggregator figures_{25'000'000};
  int64_t now_ns_ = 1;
};

TEST_F(UnknownWaitTest, APercentileThatDependsOnThemIsOnlyABound) {
  Add(900, {.waited = 5, .ran = 70});
  Add(100, {.waited = 5, .ran = 1300, .unseen = 1295});
  const v1::WorkerReport report = Report();
  const v1::Distribution& delay = report.queue_delay();
  EXPECT_EQ(delay.count(), 1000U);
  EXPECT_EQ(delay.unknown_count(), 100U);
  EXPECT_NEAR(delay.p50_us(), 5, 0.1);
  EXPECT_FALSE(delay.has_p99_us() || delay.has_p999_us() || delay.has_max_us());
  EXPECT_NEAR(delay.p99_at_most_us(), 1300, 6);
  EXPECT_EQ(delay.max_at_most_us(), 1300);
  EXPECT_FALSE(report.run_time().has_p99_us());
  EXPECT_NEAR(report.run_time().p99_at_most_us(), 1300, 6);
  EXPECT_NEAR(report.latency().p99_us(), 1305, 6);
}

TEST_F(UnknownWaitTest, AFewAmongManyKnownWithALikeTailLeaveTheFiguresAtTheirUpperBounds) {
  Add(480, {.waited = 5, .ran = 70});
  Add(20, {.waited = 1200, .ran = 70});
  Add(6, {.waited = 5, .ran = 1300, .unseen = 1295});
  const v1::Distribution delay = Report().queue_delay();
  EXPECT_NEAR(delay.p99_us(), 1300, 6);
  EXPECT_EQ(delay.max_us(), 1300);
  EXPECT_FALSE(delay.has_p99_at_most_us());
}

TEST_F(UnknownWaitTest, EachStreamHasTheSameCare) {
  Add(2, {.waited = 5, .ran = 900, .unseen = 800, .flags = 2 << abi::JobRecord::kStreamShift});
  const v1::Distribution delay = Report().streams(1).queue_delay();
  EXPECT_FALSE(delay.has_p50_us());
  EXPECT_EQ(delay.max_at_most_us(), 805);
}

TEST_F(UnknownWaitTest, AWindowHasOnlyItsOwn) {
  Add(10, {.waited = 5, .ran = 900, .unseen = 800});
  Report();
  const JobStats earlier = figures_.total();
  Add(10, {.waited = 5, .ran = 70});
  EXPECT_FALSE(Report().queue_delay().has_max_us());
  v1::WorkerReport recent;
  Summarize(figures_.total().Since(earlier), recent);
  EXPECT_EQ(recent.queue_delay().unknown_count(), 0U);
  EXPECT_NEAR(recent.queue_delay().max_us(), 5, 0.1);
}

TEST_F(UnknownWaitTest, UntimedBurstsGoByATimedOneOfTheirKindAndASlowOneIsNotLeftOut) {
  figures_.ExpectBursts();
  for (int i = 0; i < 50; ++i) {
    Add(1, {.waited = 6, .ran = 40, .flags = kBurst});
    Add(7, {.ran = 47, .flags = kUntimed});
  }
  EXPECT_EQ(Report().queue_delay().max_us(), 7);
  Add(1, {.ran = 2040, .flags = kUntimed});
  const v1::Distribution delay = Report().queue_delay();
  EXPECT_EQ(delay.count(), 401U);
  EXPECT_NEAR(delay.p99_us(), 7, 0.1);
  EXPECT_EQ(delay.max_at_most_us(), 2000);
  Add(1, {.ran = 3000, .flags = kUntimed, .signature = 1});
  EXPECT_EQ(Report().queue_delay().max_at_most_us(), 3000);
}

TEST_F(UnknownWaitTest, ASlowJobClaimsNoSplitThatItLacks) {
  figures_.ExpectBursts();
  Add(1, {.ran = 3000, .flags = kUntimed});
  Add(1, {.waited = 5, .ran = 2000, .unseen = 1900, .flags = kBurst});
  Add(1, {.waited = 900, .ran = 200, .unseen = 150, .flags = kBurst});
  const v1::WorkerReport report = Report();
  ASSERT_EQ(report.slowest_size(), 3);
  for (const v1::SlowJob& job : report.slowest())
    EXPECT_FALSE(job.has_waiting_us() || job.has_running_us());
  EXPECT_EQ(report.slowest(0).cause(), v1::SlowJob::WAITING_OR_RUNNING);
  EXPECT_EQ(report.slowest(1).cause(), v1::SlowJob::WAITING_OR_RUNNING);
  EXPECT_EQ(report.slowest(1).waiting_at_most_us(), 1905);
  EXPECT_EQ(report.slowest(2).cause(), v1::SlowJob::WAITING);
}

TEST_F(UnknownWaitTest, BurstsCanMissADeadlineButOnlyMarkedJobsCanMeetIt) {
  figures_.ExpectBursts();
  Add(10, {.ran = 5000, .flags = kBurst});
  EXPECT_FALSE(Report().has_deadline_misses() || Report().has_longest_miss_streak());
  Add(1, {.ran = 30'000, .flags = kBurst});
  EXPECT_EQ(Report().deadline_misses(), 1U);
  EXPECT_NE(Report().deadline_unchecked(), "");
  Add(1, {.ran = 5000});
  EXPECT_TRUE(Report().has_deadline_misses());
  EXPECT_EQ(Report().deadline_unchecked(), "");
}

TEST_F(UnknownWaitTest, AMarkedJobThatWasLaunchedLateWaitedInItsProgram) {
  Add(1, {.late = 9000, .ran = 100});
  EXPECT_EQ(Report().slowest(0).cause(), v1::SlowJob::HOST_LATE);
  figures_.ExpectBursts();
  Add(1, {.late = 20'000, .ran = 100});
  EXPECT_EQ(Report().slowest(0).cause(), v1::SlowJob::QUEUED_IN_PROGRAM);
}

TEST(BlameTest, OthersAddOnlyKnownWaitingOrRunTimeWellAboveTheJobsOwn) {
  const auto added = [](int64_t waited_us, int64_t ran_us, int64_t alone_us, uint32_t flags = 0) {
    const int64_t end_ns = (waited_us + ran_us) * 1000;
    const AddedTime time = TimeAddedByOthers({{.started_ns = waited_us * 1000,
                                               .finished_ns = end_ns,
                                               .observed_ns = end_ns,
                                               .flags = flags}},
                                             alone_us * 1000);
    return (time.waiting_ns + time.running_ns) / 1000;
  };
  EXPECT_EQ(added(8, 5000, 0), 0) << "its time alone is not known";
  EXPECT_EQ(added(8, 5000, 4500), 0);
  EXPECT_EQ(added(8, 13, 13), 0) << "any launch takes that long";
  EXPECT_EQ(added(8, 5000, 1000), 4000);
  EXPECT_EQ(added(1200, 70, 0), 1200);
  EXPECT_EQ(added(1200, 70, 0, abi::JobRecord::kAlone), 0);
}

TEST(BlameTest, AWaitBehindItsOwnJobsIsNobodyElses) {
  constexpr int64_t kRun = 1'000'000;
  const JobStats stats = Fold({{0, 1, 1, 1, kRun, kRun},
                               {1, 2, 2, kRun, 2 * kRun, 2 * kRun},
                               {2, 3, 3, 2 * kRun, 3 * kRun, 3 * kRun}});
  EXPECT_EQ(TimeAddedByOthers(stats.slowest[0], kRun).waiting_ns, 0);
  v1::WorkerReport report;
  Summarize(stats, report);
  EXPECT_EQ(WhySlow(report.slowest(0)), "it waited behind its own earlier jobs");
}

TEST(BlameTest, AShortWaitIsNotPutDownToTheLengthOfANeighboursKernels) {
  v1::SlowJob job;
  job.set_cause(v1::SlowJob::WAITING);
  job.set_on_device("train");
  job.set_on_device_job_us(1670);
  job.set_on_device_added_us(26);
  job.set_latency_us(48);
  EXPECT_EQ(WhySlow(job), "train added 26.0 µs");
  job.set_on_device_added_us(1400);
  job.set_latency_us(1500);
  EXPECT_EQ(WhySlow(job), "it waited behind train (1.67 ms at a time)");
}

TEST(RecordRingTest, AFullRingCountsWhatItLosesAndKeepsTheRestInOrder) {
  const auto ring = std::make_unique<abi::Channel::Ring>();
  for (int lap = 0; lap < 2; ++lap) {
    for (uint64_t i = 0; i < abi::Channel::Ring::kCapacity + 3; ++i) ring->Push({.index = i});
    uint64_t next = 0;
    ring->Drain([&](const abi::JobRecord& record) { EXPECT_EQ(record.index, next++); });
    EXPECT_EQ(next, abi::Channel::Ring::kCapacity);
    EXPECT_EQ(ring->TakeLost(), 3U);
  }
}

TEST(WorkloadCheckTest, AResultPassesOnceAndOnlyWhenEveryBlockHasRun) {
  for (const WorkloadKind kind : {WorkloadKind::kSmall, WorkloadKind::kGemm, WorkloadKind::kCopy}) {
    const auto workload = host::MakeWorkload(WithHostDefaults({.kind = kind}));
    for (uint32_t block = 0; block < workload->blocks(); ++block) workload->RunBlock(block);
    EXPECT_NO_THROW(workload->CheckResult());
    for (uint32_t block = 1; block < workload->blocks(); ++block) workload->RunBlock(block);
    EXPECT_THROW(workload->CheckResult(), JobError);
  }
}

TEST(ActivityLogTest, TheOutlineOfManyJobsKeepsTheirSumAndThePlaceOfALongOne) {
  ActivityLog log;
  for (int64_t job = 1; job <= 300; ++job) {
    const int64_t begin_ns = job * 100 * kMillisecond;
    log.AddJob(
        {.started_ns = begin_ns, .finished_ns = begin_ns + (job == 7 ? 90 : 1) * kMillisecond});
  }
  v1::SyncRequest request;
  log.Fill(request, 0);
  EXPECT_EQ(request.busy_size(), ActivityLog::kMostSpans);
  int64_t busy_ns = 0;
  for (const v1::BusySpan& span : request.busy()) {
    busy_ns += span.busy_ns();
    EXPECT_EQ(span.longest_ns() == 90 * kMillisecond,
              span.end_ns() - span.begin_ns() == 90 * kMillisecond);
  }
  EXPECT_EQ(busy_ns, 389 * kMillisecond);
}

}  // namespace
}  // namespace gpulane
