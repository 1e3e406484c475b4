// Starting, watching and stopping MPS, on two fake GPUs.

#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

using MpsLifetimeTest = FakeGpus;

TEST_F(MpsLifetimeTest, EachGpuHasItsOwnDaemonAndASignalStopsThemWhenIdle) {
  Program& coordinator = StartCoordinator();
  const v1::Status status = Status();
  ASSERT_EQ(status.devices_size(), 2);
  EXPECT_NE(status.devices(0).mps_daemon_pid(), status.devices(1).mps_daemon_pid());
  // Only a real client starts a server.
  EXPECT_TRUE(Exists(status.devices(1).mps_server_pid()));
  EXPECT_EQ(std::filesystem::status(status.devices(0).mps_pipe_directory()).permissions(),
            std::filesystem::perms::owner_all);
  EXPECT_TRUE(coordinator.Stop().exit.ok());
  EXPECT_THAT(Survivors(), IsEmpty());
  EXPECT_THAT(MpsCommands(), HasSubstr("quit"));
}

TEST_F(MpsLifetimeTest, ASignalToEveryoneAtOnceLeavesNothing) {
  Program& coordinator = StartCoordinator("--device 0");
  Program& worker = StartWorker("train", kBulk);
  worker.Signal(SIGINT);
  coordinator.Stop(SIGINT);
  worker.Finish();
  EXPECT_THAT(Survivors(), IsEmpty());
}

TEST_F(MpsLifetimeTest, MpsIsLeftRunningUnderWorkersAndTheNextCoordinatorTakesItOver) {
  Program& first = StartCoordinator();
  Program& worker = StartWorker("train", kBulk);
  const v1::Status before = Status();
  EXPECT_THAT(first.Stop().err, HasSubstr("MPS is left running"));
  EXPECT_TRUE(Exists(before.devices(0).mps_daemon_pid()));
  EXPECT_FALSE(Exists(before.devices(1).mps_daemon_pid()));

  StartCoordinator();
  const v1::DeviceStatus device = Status().devices(0);
  EXPECT_EQ(device.mps_daemon_pid(), before.devices(0).mps_daemon_pid());
  EXPECT_EQ(Settled(1).workers(0).job_pid(), before.workers(0).job_pid());
  EXPECT_THAT(Run("gpuctl shutdown").out, HasSubstr("train has drained"));
  EXPECT_TRUE(worker.Finish().exit.ok());
}

TEST_F(MpsLifetimeTest, OneCoordinatorOwnsAGpuAndOneAStateDirectory) {
  StartCoordinator("--device 0");
  std::string elsewhere = "--address unix:" + (directory_ / "other.sock").string();
  EXPECT_THAT(Run("gpucoordinator --device 1 " + elsewhere).err, HasSubstr("another --state-dir"));
  elsewhere += " --state-dir " + (directory_ / "other").string();
  EXPECT_THAT(Run("gpucoordinator " + elsewhere).err, HasSubstr("owns GPU 0"));
  StartCoordinator("--device 1 " + elsewhere);
  EXPECT_EQ(Status().devices(0).mps_state(), v1::MPS_READY);
}

TEST_F(MpsLifetimeTest, AServerThatKeepsExitingIsReportedWithTheEndOfTheLog) {
  Switch(fakes::kServerCrashes, true);
  const Output output = Run("gpucoordinator");
  EXPECT_EQ(output.exit.code, 1);
  EXPECT_THAT(output.err,
              AllOf(HasSubstr("MPS does not work"), HasSubstr("Server exited with status 1")));
  EXPECT_THAT(Survivors(), IsEmpty());
}

TEST_F(MpsLifetimeTest, ADaemonThatAnswersButServesNoClientIsNotTrusted) {
  Switch(fakes::kUnreachable, true);
  EXPECT_THAT(Run("gpucoordinator --device 0").err, HasSubstr("without reaching MPS"));
}

TEST_F(MpsLifetimeTest, AStuckJobIsTerminatedThroughMpsBeforeItIsKilled) {
  StartCoordinator("--device 0");
  Program& worker = StartWorker("train", kBulk + std::string("--grace 200ms"));
  const pid_t job = StatusOf("train").job_pid();
  Switch(fakes::kHang, true);
  EXPECT_THAT(Run("gpuctl stop train").out, HasSubstr("did not drain"));
  EXPECT_THAT(MpsCommands(), HasSubstr(fmt::format("terminate_client {} {}",
                                                   Status().devices(0).mps_server_pid(), job)));
  EXPECT_EQ(worker.Finish().exit.code, 1);
  Switch(fakes::kHang, false);
  StartWorker("next", kBulk);
}

TEST_F(MpsLifetimeTest, AHungJobIsReportedAsStalledAndEndsWithItsSchedule) {
  StartCoordinator("--device 0");
  Program& worker = StartWorker("camera", kRealtime + std::string("--duration 5s --grace 200ms"));
  Switch(fakes::kHang, true);
  EXPECT_TRUE(Eventually([&] { return ReportOf("camera").stalled_seconds() >= 1; }));
  EXPECT_THAT(worker.Finish().err, HasSubstr("was terminated"));
  const v1::WorkerReport report = ReportOf("camera");
  EXPECT_GT(report.unfinished(), 0U);
  EXPECT_EQ(report.jobs() + report.dropped() + report.unfinished(), 1000U);
}

TEST_F(MpsLifetimeTest, AJobThatHangsDuringWarmUpIsNoticedToo) {
  StartCoordinator("--device 0");
  Start("gpuworker --name train --warmup 10m " + std::string(kBulk));
  ASSERT_TRUE(Eventually([&] { return StatusOf("train").state() == v1::WARMING_UP; }));
  Switch(fakes::kHang, true);
  EXPECT_TRUE(Eventually([&] { return ReportOf("train").stalled_seconds() >= 1; }));
}

TEST_F(MpsLifetimeTest, AStuckJobWhoseSupervisorWasKilledIsEndedSafely) {
  StartCoordinator("--device 0");
  Program& worker = StartWorker("train", kBulk + std::string("--grace 200ms"));
  Switch(fakes::kHang, true);
  worker.Stop(SIGKILL);
  Settled(0);
  EXPECT_THAT(MpsCommands(), HasSubstr("terminate_client"));
}

TEST_F(MpsLifetimeTest, MpsStopsOnceNeitherThePolicyNorAWorkerNeedsIt) {
  StartCoordinator("--device 0");
  Program& worker = StartWorker("train", kBulk);
  EXPECT_TRUE(Run("gpuctl policy set timeslice").exit.ok());
  worker.Stop();
  EXPECT_TRUE(Reaches(0, v1::MPS_OFF));
}

}  // namespace
}  // namespace gpulane::testing
