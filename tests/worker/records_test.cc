// Job records, from the ring to statistics, and the checks of a job's result.

#include <gtest/gtest.h>

#include <memory>

#include "worker/runtime/job_error.h"
#include "worker/supervisor/session/record_folder.h"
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
  RecordFolder folder(kDeadline);
  for (const abi::JobRecord& record : records) {
    folder.Add(record, 1000);
    folder.TakeInterval();
  }
  folder.EndProcess(unfinished);
  folder.TakeInterval();
  return folder.total();
}

TEST(RecordFolderTest, TimesCountFromWhenTheJobWasDue) {
  const JobStats stats = Fold({Job(0, 50), Job(1, 60)});
  EXPECT_EQ(stats.queue_delay.max_ns(), 10U);
  EXPECT_EQ(stats.run_time.max_ns(), 30U);
  EXPECT_EQ(stats.latency.max_ns(), 60U);
  EXPECT_EQ(stats.span_ns, 1060U);
  EXPECT_EQ(stats.deadline_misses, 0U);
}

TEST(RecordFolderTest, AStreakSpansIntervalsAndEndsAtAJobOnTime) {
  const JobStats stats = Fold({Job(0, 101), Job(1, 101), Job(2, 100), Job(3, 101)});
  EXPECT_EQ(stats.deadline_misses, 3U);
  EXPECT_EQ(stats.longest_miss_streak, 2U);
}

TEST(RecordFolderTest, DropsJoinAStreakInTheOrderThatTheyWereDue) {
  // Late, on time, dropped, dropped, late: the drops were recorded first.
  const JobStats stats = Fold({Drops(3, 2), Job(0, 200), Job(1, 50), Job(4, 200), Job(5, 50)});
  EXPECT_EQ(stats.dropped, 2U);
  EXPECT_EQ(stats.deadline_misses, 4U);
  EXPECT_EQ(stats.longest_miss_streak, 3U);
}

TEST(RecordFolderTest, AnUnfinishedJobIsAMiss) {
  const JobStats stats = Fold({Job(0, 200)}, /*unfinished=*/2);
  EXPECT_EQ(stats.unfinished, 2U);
  EXPECT_EQ(stats.longest_miss_streak, 3U);
}

TEST(RecordFolderTest, ARecordWithTimesOutOfOrderIsCountedAsLost) {
  const JobStats stats = Fold({Job(0, -5)});
  EXPECT_EQ(stats.lost_records, 1U);
  EXPECT_EQ(stats.latency.count(), 0U);
}

TEST(RecordRingTest, AFullRingCountsWhatItLosesAndKeepsTheRestInOrder) {
  const auto ring = std::make_unique<abi::RecordRing>();
  for (int lap = 0; lap < 2; ++lap) {
    for (uint64_t i = 0; i < abi::RecordRing::kCapacity + 3; ++i) ring->Push({.index = i});
    uint64_t next = 0;
    ring->Drain([&](const abi::JobRecord& record) { EXPECT_EQ(record.index, next++); });
    EXPECT_EQ(next, abi::RecordRing::kCapacity);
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

}  // namespace
}  // namespace gpulane
