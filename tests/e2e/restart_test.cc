// One coordinator ends, and the next takes over its workers, on fake GPUs.

#include "common/gpu/mps_programs.h"
#include "gpulane/v1/stored.pb.h"
#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

namespace fs = std::filesystem;

class RestartTest : public FakeGpus {
 protected:
  void Restart(int signal = SIGKILL) {
    coordinator_->Stop(signal);
    coordinator_ = &StartCoordinator("--device 0");
  }

  fs::path Records() const { return directory_ / "run" / (MpsDirectoryName(Uuid(0)) + ".workers"); }

  Program* coordinator_ = &StartCoordinator("--device 0");
};

TEST_F(RestartTest, WorkersKeepTheirProcessesAndGrantsAndEachJobCountsOnce) {
  Program& camera = StartWorker("camera", kRealtime + std::string("--format json"));
  StartWorker("train", kBulk);
  StartCommand("own", "--class bulk -- scripted proc open launch say=ready repeat=20");
  Run("gpuctl set camera --reserve 4sm");
  Run("gpuctl policy set pool");
  const v1::Status before = Settled(3);
  for (const int signal : {SIGKILL, SIGTERM}) {
    Restart(signal);
    const v1::Status after = Settled(3);
    EXPECT_EQ(after.policy(), "pool");
    EXPECT_EQ(after.devices(0).mps_server_pid(), before.devices(0).mps_server_pid());
    for (int i = 0; i < after.workers_size(); ++i) {
      EXPECT_EQ(after.workers(i).job_pid(), before.workers(i).job_pid());
      EXPECT_EQ(after.workers(i).granted().DebugString(),
                before.workers(i).granted().DebugString());
      EXPECT_TRUE(MakesProgress(after.workers(i).name()));
    }
  }
  const v1::WorkerReport own = Summary(camera.Stop());
  EXPECT_EQ(ReportOf("camera").latency().DebugString(), own.latency().DebugString());
  EXPECT_EQ(ReportOf("camera").lost_records(), 0U);
}

TEST_F(RestartTest, ARealtimeWorkerThatJoinsAfterwardsIsProtectedFromEarlierBulk) {
  StartWorker("train", kBulk);
  Restart();
  StartWorker("camera", kRealtime + std::string("--reserve 20sm"));
  EXPECT_EQ(Settled(2).workers(0).measured().sms(), 112U);
}

TEST_F(RestartTest, ASilentWorkerAndACommandWithoutItsGpuworkerStayCharged) {
  StartWorker("silent", kRealtime + std::string("--memory 30G")).Signal(SIGSTOP);
  Program& own = StartCommand(
      "own", "--class bulk --memory 30G -- scripted proc open launch say=ready repeat=20");
  ASSERT_TRUE(Eventually([&] { return StatusOf("own").device_pids_size() == 1; }));
  own.Stop(SIGKILL);
  Restart();
  EXPECT_THAT(Run("gpuworker --memory 30G " + std::string(kBulk)).err,
              AllOf(HasSubstr("silent"), HasSubstr("own")));
  EXPECT_TRUE(Run("gpuctl stop own").exit.ok());
  EXPECT_EQ(Status().workers_size(), 1);
}

TEST_F(RestartTest,
       AWorkerThatEndsMeanwhileIsReportedWholeAndOneThatIsKilledHasItsJobsCountedAsLost) {
  Program& ended = StartWorker("ended", kRealtime + std::string("--format json"));
  Program& killed = StartWorker("killed", kRealtime);
  const pid_t job = StatusOf("killed").job_pid();
  coordinator_->Stop(SIGKILL);
  ASSERT_TRUE(killed.Logs("carries on"));
  const v1::WorkerReport own = Summary(ended.Stop());
  killed.Stop(SIGKILL);
  ASSERT_TRUE(Eventually([&] { return !Exists(job); }));
  // A private coordinator leaves their figures to a lasting one.
  EXPECT_THAT(Run("gpuctl evaluate --device 0 --policies none").err, HasSubstr("--policies"));
  Restart();
  EXPECT_EQ(ReportOf("ended").jobs(), own.jobs());
  EXPECT_EQ(ReportOf("ended").failure(), "");
  EXPECT_GT(ReportOf("killed").lost_records(), 0U);
  EXPECT_THAT(ReportOf("killed").failure(), HasSubstr("without a last report"));
  EXPECT_TRUE(Eventually([&] { return !fs::exists(Records()); }));
}

TEST_F(RestartTest, WithItsRecordDamagedAWorkerBringsItsOwnBeforeAnyoneIsAdmitted) {
  StartWorker("camera", kRealtime + std::string("--reserve 100sm"));
  const pid_t job = StatusOf("camera").job_pid();
  coordinator_->Stop(SIGKILL);
  const fs::path record = *fs::directory_iterator(Records());
  ASSERT_TRUE(WriteFile(record, "\xff damaged").ok());
  for (const fs::path& spool : FilesNamed("/dev/shm", "gpulane-", ".unstored")) {
    for (const fs::path& copy : FilesNamed(spool, "record-", record.filename().string()))
      fs::remove(copy);
  }
  Restart();
  EXPECT_THAT(Run("gpuworker --reserve 100sm " + std::string(kRealtime)).err, HasSubstr("camera"));
  EXPECT_EQ(Settled(1).workers(0).job_pid(), job);
  EXPECT_THAT(Events(v1::Event::JOINED), Contains(HasSubstr("camera rejoined")));
}

TEST_F(RestartTest, AWorkerOnAGpuThatIsLeftOutIsNamedOnceAndRunsOnUntilTheNextTakesItOver) {
  coordinator_->Stop();
  coordinator_ = &StartCoordinator();
  Program& worker = StartWorker("train", kBulk + std::string("--device 1"));
  const pid_t job = Settled(1).workers(0).job_pid();
  Restart(SIGTERM);
  ASSERT_TRUE(worker.Logs("add that to the coordinator's --device"));
  ASSERT_TRUE(Eventually([&] { return ReportOf("train").state() == v1::ENDED; }));
  EXPECT_THAT(Events(v1::Event::REFUSED),
              ::testing::ElementsAre(HasSubstr("train runs on, but cannot be taken over")));
  coordinator_->Stop();
  StartCoordinator();
  EXPECT_EQ(Settled(1).workers(0).job_pid(), job);
  EXPECT_TRUE(MakesProgress("train"));
  EXPECT_EQ(ReportOf("train").failure(), "");
}

TEST_F(RestartTest, ASlowTakeoverFromHungDaemonsCostsNoJob) {
  coordinator_->Stop();
  coordinator_ = &StartCoordinator("--policy gate");
  // With a shorter period, it would spin through all of this long test.
  StartWorker("camera", "--class realtime --iterations 4 --period 200ms --device 0");
  StartWorker("train", kBulk + std::string("--device 0"));
  const v1::Status before = Settled(2);
  coordinator_->Stop(SIGKILL);
  for (const v1::DeviceStatus& device : before.devices()) kill(device.mps_daemon_pid(), SIGSTOP);
  StartCoordinator("--policy gate");
  EXPECT_TRUE(MakesProgress("train"));
  EXPECT_EQ(StatusOf("train").job_pid(), before.workers(1).job_pid());
  kill(before.devices(0).mps_daemon_pid(), SIGCONT);
  if (Exists(before.devices(1).mps_daemon_pid())) kill(before.devices(1).mps_daemon_pid(), SIGCONT);
  Settled(2);
}

TEST_F(RestartTest, AServerThatHasDiedMeanwhileIsReportedToItsClients) {
  StartCommand("own",
               "--class bulk --restart -- scripted proc open launch sync say=ready sleep=100000");
  // The record names the server only after the next check of MPS.
  ASSERT_TRUE(Eventually([&] {
    return std::ranges::any_of(FilesNamed(Records(), "", ""), [](const fs::path& file) {
      v1::WorkerRecord record;
      return file.extension().empty() &&
             record.ParseFromString(ReadFile(file, 1 << 20).value_or("")) &&
             record.has_mps_server();
    });
  }));
  const pid_t server = Status().devices(0).mps_server_pid();
  coordinator_->Stop(SIGKILL);
  kill(server, SIGKILL);
  Restart();
  EXPECT_TRUE(Eventually([&] { return ReportOf("own").launches() == 2; }));
}

TEST_F(RestartTest, AStartThatFailsLeavesTheGateOfACommandWithoutItsGpuworker) {
  Program& own =
      StartCommand("own", "--class bulk -- scripted proc open launch say=ready repeat=20");
  Settled(1);
  own.Stop(SIGKILL);
  coordinator_->Stop(SIGKILL);
  StartCoordinator(fmt::format("--device 1 --address {0}/other.sock --state-dir {0}/other",
                               directory_.string()));
  EXPECT_THAT(Run("gpucoordinator").err, HasSubstr("owns GPU 1"));
  Restart();
  EXPECT_THAT(Status().devices(0).not_in_force(), IsEmpty());
  EXPECT_TRUE(Run("gpuctl stop own").exit.ok());
}

TEST_F(RestartTest, ANewerRecordIsRefusedAndLeftAsItIs) {
  Program& worker = StartWorker("camera", kRealtime);
  coordinator_->Stop(SIGKILL);
  const std::string newer = "\x08\x02";  // A format_version of 2.
  ASSERT_TRUE(WriteFile(Records() / "newer", newer).ok());
  EXPECT_THAT(Run("gpucoordinator --device 0").err, HasSubstr("from a newer gpulane"));
  EXPECT_EQ(ReadFileEnd(Records() / "newer"), newer);
  fs::remove(Records() / "newer");
  Restart();
  EXPECT_TRUE(MakesProgress("camera") && worker.Running());
}

TEST_F(RestartTest, AnEvaluationDoesNotTakeOverWorkersThatLackACoordinator) {
  StartWorker("train", kBulk);
  const pid_t job = StatusOf("train").job_pid();
  coordinator_->Stop(SIGKILL);
  EXPECT_THAT(Run("gpuctl evaluate --device 0").err,
              HasSubstr("running without their coordinator"));
  Restart();
  EXPECT_EQ(Settled(1).workers(0).job_pid(), job);
}

TEST_F(RestartTest, FilesThatVanishArePutBackAndOldAndNewWorkersStillShareTheGate) {
  StartWorker("train", kBulk);
  for (const fs::path& path :
       {Records(),
        FilesNamed("/dev/shm", fmt::format("gpulane-{}-{}", geteuid(), Uuid(0)), ".last").at(0),
        directory_ / "run/coordinator.sock.memory", directory_ / "run/coordinator.sock.lock",
        directory_ / "run/coordinator.sock",
        directory_ / "run" / (MpsDirectoryName(Uuid(0)) + ".daemon"),
        directory_ / "state/gpulane/history.db"}) {
    // In one step, since the coordinator refills a directory that is being emptied.
    ASSERT_TRUE(fs::exists(path)) << path;
    fs::is_directory(path) ? fs::rename(path, directory_ / "gone")
                           : static_cast<void>(fs::remove(path));
    ASSERT_TRUE(Eventually([&] { return fs::exists(path); })) << path;
  }
  EXPECT_THAT(Run("gpucoordinator --device 1").err, HasSubstr("already at"));
  StartWorker("camera", kRealtime + std::string("--gate on"));
  EXPECT_TRUE(Eventually([&] { return ReportOf("train").gated_seconds() > 0; }));
}

}  // namespace
}  // namespace gpulane::testing
