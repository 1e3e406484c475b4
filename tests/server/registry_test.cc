// The parts of the registry that need no processes, and choosing a device by name.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/registry/in_force.h"
#include "server/registry/report_book.h"

namespace gpulane {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

JobStats OneSecondOf(int jobs, uint64_t latency_ns) {
  JobStats stats{.span_ns = kSecond};
  for (int i = 0; i < jobs; ++i) stats.latency.Add(latency_ns);
  return stats;
}

ReportBook::Page& OpenPage(ReportBook& book, const std::string& name) {
  ReportBook::Page& page = book.Open();
  page.heading.set_name(name);
  page.heading.set_class_(v1::REALTIME);
  return page;
}

TEST(SelectDeviceTest, EverySpellingFindsItsDevice) {
  const std::vector<DeviceInfo> gpus = {
      {0, "GPU-1d867bc6-ee44-089e-0000-000000000000", "H100", "0000:3B:00.0"},
      {1, "GPU-1da00000-ee44-089e-0000-000000000000", "H100", "0000:AF:00.0"}};
  for (const char* text : {"1", " CUDA:1", "GPU-1da00000-ee44-089e-0000-000000000000", "gpu-1DA",
                           "1da", "0000:af:00.0", "00000000:AF:00.0", "af:00.0"}) {
    EXPECT_EQ(SelectDevice(gpus, text).value_or(9), 1U) << text;
  }
  EXPECT_EQ(SelectDevice(gpus, "cuda:0").value(), 0U);
  EXPECT_THAT(
      Message(SelectDevice(gpus, "2").status()),
      AllOf(HasSubstr("names no device"), HasSubstr(gpus[0].uuid), HasSubstr(gpus[1].uuid)));
  EXPECT_THAT(Message(SelectDevice(gpus, "GPU-1d").status()), HasSubstr("more than one"));
  EXPECT_THAT(Message(SelectDevice(gpus, "MIG-1d867bc6").status()), HasSubstr("whole GPUs"));
  EXPECT_FALSE(SelectDevice(gpus, "host").ok());
}

TEST(HistoryTest, ADayKeepsEveryJobAndRecentWindowsStayClose) {
  History history;
  constexpr int64_t kDay = 86400;
  for (int64_t second = 1; second <= kDay; ++second)
    history.Add(second * kSecond, OneSecondOf(1, 50), {});
  EXPECT_EQ(history.Since(0).stats.latency.count(), kDay);
  for (const int64_t seconds : {10, 300, 3600, 40000}) {
    const auto jobs =
        static_cast<int64_t>(history.Since((kDay - seconds) * kSecond + 1).stats.latency.count());
    EXPECT_GE(jobs, seconds);
    EXPECT_LE(jobs, seconds * 5 / 4);
  }
}

TEST(ReportBookTest, AClassMergesHistogramsAndCountsSharedTimeOnce) {
  ReportBook book;
  OpenPage(book, "fast").history.Add(10 * kSecond, OneSecondOf(995, 100), {});
  OpenPage(book, "slow").history.Add(10 * kSecond, OneSecondOf(5, 900'000), {});
  const v1::WorkerReport merged = book.Read({}, 10 * kSecond).value().classes(0);
  EXPECT_EQ(merged.latency().p99_us(), 0.1);
  EXPECT_EQ(merged.latency().max_us(), 900);
  EXPECT_EQ(merged.jobs_per_second(), 1000);
}

TEST(ReportBookTest, SinceLeavesOutOlderFiguresLapsesAndWorkers) {
  ReportBook book;
  book.Close(OpenPage(book, "gone"), 5 * kSecond);
  History& history = OpenPage(book, "camera").history;
  history.Add(10 * kSecond, OneSecondOf(7, 100), {"something was amiss"});
  history.Add(100 * kSecond, OneSecondOf(3, 100), {});
  EXPECT_THAT(book.Read({}, 100 * kSecond).value().workers(1).not_in_force(),
              ElementsAre("something was amiss"));

  v1::GetReportRequest request;
  request.set_since("1m");
  const v1::Report recent = book.Read(request, 100 * kSecond).value();
  ASSERT_EQ(recent.workers_size(), 1);
  EXPECT_EQ(recent.workers(0).jobs(), 3U);
  EXPECT_THAT(recent.workers(0).not_in_force(), IsEmpty());
}

TEST(ReportBookTest, OnlyTheWorkersThatEndedFirstAreDropped) {
  ReportBook book;
  OpenPage(book, "living");
  for (int i = 1; i <= 300; ++i) book.Close(OpenPage(book, std::to_string(i)), i);
  const v1::Report report = book.Read({}, 300).value();
  EXPECT_EQ(report.workers_size(), 257);
  EXPECT_EQ(report.workers(0).name(), "living");
  EXPECT_EQ(report.workers(1).name(), "45");
}

TEST(StrangersTest, InAContainerProcessesAreCountedSinceTheirPidsDiffer) {
  DeviceHealth health{.census = {.server = 5, .clients = {6}},
                      .processes = std::map<pid_t, uint64_t>{{9005, 0}, {9006, 0}}};
  EXPECT_THAT(Strangers(health, {6}, /*same_pids=*/false), IsEmpty());
  health.processes->emplace(9007, 0);
  EXPECT_THAT(Strangers(health, {6}, /*same_pids=*/false),
              ElementsAre(HasSubstr("does not manage")));
}

TEST(StrangersTest, AProcessIsNamedOnceAndOnlyWhileItExists) {
  const DeviceHealth health{.census = {.clients = {getpid()}},
                            .processes = std::map<pid_t, uint64_t>{{getpid(), 0}, {INT32_MAX, 0}}};
  EXPECT_THAT(Strangers(health, {}, /*same_pids=*/true), ElementsAre(HasSubstr("no worker owns")));
}

}  // namespace
}  // namespace gpulane
