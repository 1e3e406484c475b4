// Admission, tracking, inspection and records, with processes and time that the test supplies.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/wire/process_id.h"
#include "server/workers/records.h"
#include "server/workers/usage.h"
#include "tests/support/table_fixture.h"

namespace gpulane::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

class WorkersTest : public ::testing::Test, protected TableFixture {};

TEST_F(WorkersTest, AWorkerGoesWhereThereIsMostRoomAndGetsANameOfItsOwn) {
  const Worker& first = Admit(Request(v1::REALTIME, ""));
  const Worker& second = Admit(Request(v1::REALTIME, ""));
  EXPECT_NE(first.share().device, second.share().device);
  EXPECT_EQ(second.name(), "realtime-2");
  v1::JoinRequest again = Request(v1::BULK);
  again.set_name(first.name());
  EXPECT_THAT(Message(admissions_.Admit(table_, again, 1000, now_ns_).status()),
              HasSubstr("another --name"));
}

TEST_F(WorkersTest, ARefusedWorkerLeavesNothingBehind) {
  v1::JoinRequest large = Request(v1::REALTIME);
  large.mutable_request()->set_reserve("100sm");
  Admit(large);
  EXPECT_TRUE(absl::IsAborted(admissions_.Admit(table_, large, 1000, now_ns_).status()));
  EXPECT_EQ(table_.size(), 1U);
  EXPECT_THAT(table_.gpus()[0].shares(), SizeIs(1));
}

TEST_F(WorkersTest, RealtimeWaitsUntilBulkHasGivenUpItsSms) {
  Worker& bulk = Admit(Request(v1::BULK));
  const ProcessIdentity job = StartJob(bulk);
  const Worker& realtime = Admit(Request(v1::REALTIME));
  EXPECT_EQ(OrdersFor(realtime).waiting_for(), bulk.name());
  Report(bulk, job);
  EXPECT_TRUE(OrdersFor(realtime).clear_to_run());
}

TEST_F(WorkersTest, ButNotForBulkThatIsSuspended) {
  processes_.Suspend(StartJob(Admit(Request(v1::BULK))).pid);
  EXPECT_TRUE(OrdersFor(Admit(Request(v1::REALTIME))).clear_to_run());
}

TEST_F(WorkersTest, AJobWithAnOldGrantIsUntendedOnceItsSupervisorFallsSilent) {
  Worker& bulk = Admit(Request(v1::BULK));
  StartJob(bulk);
  Admit(Request(v1::REALTIME));
  table_.Reap(now_ns_ += 2 * kSecond);
  EXPECT_THAT(Lapses(), Not(Contains(Finding::SUPERVISOR_SILENT)));
  EXPECT_EQ(bulk.untended_since_ns, 0);
  table_.Reap(now_ns_ += 2 * kSecond);
  EXPECT_THAT(Lapses(), Contains(Finding::SUPERVISOR_SILENT));
  EXPECT_EQ(bulk.untended_since_ns, now_ns_);
}

TEST_F(WorkersTest, AShareIsHeldUntilTheLastProcessHasEndedWhoeverGetsItsPid) {
  Worker& worker = Admit(Request(v1::REALTIME));
  const ProcessIdentity job = StartJob(worker);
  processes_.End(worker.processes.supervisor().pid());
  EXPECT_THAT(table_.Reap(now_ns_), IsEmpty());
  processes_.Start(1, job.pid);
  EXPECT_THAT(table_.Reap(now_ns_), SizeIs(1));
  EXPECT_THAT(table_.gpus()[0].shares(), IsEmpty());
}

TEST_F(WorkersTest, AWorkerCannotPassOffAnothersProcessAsItsJob) {
  Worker& worker = Admit(Request(v1::BULK));
  Report(worker, processes_.Start());
  EXPECT_FALSE(worker.processes.job());
}

TEST_F(WorkersTest, AJobThatMpsDoesNotListIsOutsideItsGrant) {
  const ProcessIdentity job = StartJob(Admit(Request(v1::BULK)));
  Check({job.pid});
  EXPECT_THAT(Lapses(), IsEmpty());
  Check({}, {job.pid});
  EXPECT_THAT(Lapses(), ElementsAre(Finding::NOT_IN_MPS));
}

TEST_F(WorkersTest, ACommandsDescendantIsAdoptedAndMustReportInTime) {
  Worker& worker = AdmitCommand();
  const ProcessIdentity reaper = processes_.Start(worker.processes.supervisor().pid());
  const ProcessIdentity shell = processes_.Start(reaper.pid);
  Report(worker, shell);
  const ProcessIdentity daemon = processes_.Start(reaper.pid);
  Check({daemon.pid});
  EXPECT_TRUE(worker.processes.members().contains(daemon.pid));
  EXPECT_THAT(Lapses(), IsEmpty());
  now_ns_ += kSecond;
  Report(worker, shell);
  EXPECT_THAT(Lapses(), ElementsAre(Finding::NO_PRELOAD));
}

TEST_F(WorkersTest, AForeignProcessIsNamedOnceAndOnlyWhileItExists) {
  const pid_t foreign = processes_.Start().pid;
  Check({foreign});
  EXPECT_THAT(Lapses(), ElementsAre(Finding::FOREIGN_MPS_CLIENT));
  processes_.End(foreign);
  EXPECT_THAT(Lapses(), IsEmpty());
}

TEST_F(WorkersTest, InAContainerForeignProcessesAreCountedSinceTheirPidsDiffer) {
  processes_.host_pids = false;
  Check({}, {9007});
  EXPECT_THAT(Lapses(), ElementsAre(Finding::UNSEEN_FOREIGN_PROCESS));
}

TEST_F(WorkersTest, ARecordBringsBackTheGrantTheProcessesAndAStopsDeadline) {
  v1::JoinRequest request = Request(v1::REALTIME);
  request.set_grace_ms(5000);
  Worker& worker = Admit(request);
  const ProcessIdentity job = StartJob(worker);
  worker.TellToStop(now_ns_);
  const auto back = WorkerFrom(RecordOf(worker, table_), {&table_.gpus()[0].info, 1}, processes_,
                               now_ns_ + kSecond)
                        .value();
  EXPECT_EQ(back->share().orders.grant().reserved_sms(), 8U);
  EXPECT_TRUE(back->share().up_to_date());
  EXPECT_EQ(back->processes.job().value().identity, job);
  EXPECT_EQ(back->stop_by_ns, now_ns_ + 5 * kSecond);
}

TEST_F(WorkersTest, AnMpsServerThatHasEndedMeanwhileCountsAsALoss) {
  Worker& worker = Admit(Request(v1::BULK));
  StartJob(worker);
  const ProcessIdentity server = processes_.Start();
  v1::WorkerRecord record = RecordOf(worker, table_);
  *record.mutable_mps_server() = ToProto(server);
  const auto losses = [&] {
    return WorkerFrom(record, {&table_.gpus()[0].info, 1}, processes_, now_ns_)
        .value()
        ->share()
        .orders.losses();
  };
  EXPECT_EQ(losses(), 0U);
  processes_.End(server.pid);
  EXPECT_EQ(losses(), 1U);
}

TEST(FindingTest, EveryKindHasASentenceOfItsOwn) {
  std::set<std::string> sentences;
  for (int kind = 1; kind <= Finding::Kind_MAX; ++kind) {
    if (!Finding::Kind_IsValid(kind)) continue;
    const std::string text = FindingText(
        Found(static_cast<Finding::Kind>(kind),
              {.worker = "w", .detail = "has a problem", .causes = {Found(Finding::ALWAYS_BUSY)}}));
    EXPECT_GT(text.size(), 10U) << kind;
    EXPECT_TRUE(sentences.insert(text).second) << text;
  }
}

TEST_F(WorkersTest, BulkBesideAServerThatIsAlwaysBusyIsSaidToHaveItsMinimumShare) {
  Worker& server = Admit(Request(v1::REALTIME));
  Worker& bulk = AdmitCommand();
  server.share().orders.mutable_grant()->set_preempts(true);
  v1::SyncRequest report;
  v1::BusySpan& span = *report.add_busy();
  span.set_begin_ns(now_ns_);
  span.set_end_ns(now_ns_ += kSecond);
  span.set_busy_ns(kSecond);
  const auto part = [&](Worker& worker) {
    return TimeShareOf(worker.share(), table_.gpus()[0].shares(), 0.1, now_ns_).value_or(-1);
  };
  table_.tracker(0).TakeReport(server.share(), report, now_ns_);
  EXPECT_NEAR(part(server), 1, 0.01);
  table_.tracker(0).TakeReport(bulk.share(), report, now_ns_);
  EXPECT_NEAR(part(server), 0.9, 0.01);
  EXPECT_NEAR(part(bulk), 0.1, 0.01);
}

TEST_F(WorkersTest, AServerWithMoreJobsThanAreRememberedIsSaidToHaveAllItsTime) {
  Worker& server = Admit(Request(v1::REALTIME));
  for (int job = 0; job < 1000; ++job) {
    v1::SyncRequest report;
    v1::BusySpan& span = *report.add_busy();
    span.set_begin_ns(now_ns_ += 6 * kMillisecond);
    span.set_end_ns(now_ns_ += 2 * kMillisecond);
    span.set_busy_ns(2 * kMillisecond);
    table_.tracker(0).TakeReport(server.share(), report, now_ns_);
  }
  EXPECT_NEAR(TimeShareOf(server.share(), table_.gpus()[0].shares(), 0.1, now_ns_).value_or(-1),
              0.25, 0.01);
}

}  // namespace
}  // namespace gpulane::testing
