// Protection holds, or status says that it does not, whatever dies and whatever is removed.

#include <fcntl.h>

#include "common/gpu/mps_programs.h"
#include "tests/support/fake_gpus.h"
#include "tests/support/worker_memory.h"

namespace gpulane::testing {
namespace {

class OrphansTest : public FakeGpus {
 protected:
  static pid_t ReaperOf(const Program& worker) {
    return Descendants({worker.pid()}).at(0).identity.pid;
  }
  // A command whose shell ends at once. What that leaves opens the GPU when it is told to.
  Program& StartLatecomer() {
    Program& worker = Start(
        "gpuworker --class bulk --name train -- sh -c",
        {"(until test -e $0; do sleep 0.05; done; exec scripted proc open say=ready repeat=5) &",
         directory_ / "go"});
    Settled(1);
    return worker;
  }
  void ExpectLatecomerGatedAndStoppable(const Program& worker) {
    Switch(fakes::kTrace, true);
    Switch("go", true);
    ASSERT_TRUE(Eventually([&] { return worker.Said("ready"); })) << worker.Log();
    EXPECT_TRUE(Eventually([&] { return std::ranges::count(Trace(), "wait") > 0; }));
    EXPECT_TRUE(Eventually([&] { return StatusOf("train").device_pids_size() == 1; }));
    const pid_t pid = Settled(1).workers(0).device_pids(0);
    EXPECT_TRUE(Run("gpuctl stop train").exit.ok());
    EXPECT_FALSE(Exists(pid));
  }
  void Restart() {
    coordinator_->Stop(SIGKILL);
    coordinator_ = &StartCoordinator("--device 0");
  }

  Program* coordinator_ = &StartCoordinator("--device 0");
};

TEST_F(OrphansTest, ADescendantStaysItsOwnAfterGpuworkerAndTheCoordinatorAreKilled) {
  Program& worker = StartLatecomer();
  worker.Stop(SIGKILL);
  Restart();
  ExpectLatecomerGatedAndStoppable(worker);
}

TEST_F(OrphansTest, AndAfterItsRecordIsRemovedWhileNoCoordinatorRuns) {
  Program& worker = StartLatecomer();
  worker.Stop(SIGKILL);
  coordinator_->Stop(SIGKILL);
  const auto records = FilesNamed(directory_ / "run", "mps-", ".workers");
  ASSERT_GT(std::filesystem::remove_all(records.at(0)), 1U);
  Restart();
  ExpectLatecomerGatedAndStoppable(worker);
}

TEST_F(OrphansTest, AStopAsksOnlyTheTopProcessAndOnlyOnceAndItsDeadlineOutlastsARestart) {
  Program& worker = Start(
      "gpuworker --class bulk --name train --grace 4s -- sh -c",
      {"sleep 100 & trap 'kill -0 $! && echo asked' TERM; echo ready; while :; do wait; done"});
  ASSERT_TRUE(Eventually([&] { return worker.Said("ready"); }));
  Settled(1);
  worker.Stop(SIGKILL);
  Start("gpuctl stop train");
  ASSERT_TRUE(Eventually([&] { return worker.Said("asked"); }));
  Restart();
  ASSERT_TRUE(Eventually([&] { return Status().workers().empty(); }));
  EXPECT_THAT(ReportOf("train").failure(), HasSubstr("was terminated"));
  EXPECT_THAT(worker.Finish().out, "ready\nasked\n");
}

TEST_F(OrphansTest, AndAfterGpuworkerAndItsReaperAre) {
  Program& worker = StartLatecomer();
  const pid_t reaper = ReaperOf(worker);
  worker.Stop(SIGKILL);
  kill(reaper, SIGKILL);
  ExpectLatecomerGatedAndStoppable(worker);
}

TEST_F(OrphansTest, AndSoDoesOneThatHasDroppedItsVariablesAndLostItsParent) {
  Program& worker =
      Start("gpuworker --class bulk --name train -- sh -c",
            {"(env -i sleep 100 & echo $! >$0); echo ready; exec sleep 100", directory_ / "pid"});
  ASSERT_TRUE(Eventually([&] { return worker.Said("ready"); }));
  const pid_t pid = std::stoi(ReadFileEnd(directory_ / "pid"));
  Settled(1);
  // Nothing shows when the coordinator has looked, which it does each second.
  std::this_thread::sleep_for(std::chrono::seconds(4));
  const pid_t reaper = ReaperOf(worker);
  worker.Stop(SIGKILL);
  kill(reaper, SIGKILL);
  EXPECT_TRUE(Run("gpuctl stop train").exit.ok());
  EXPECT_FALSE(Exists(pid));
}

TEST_F(OrphansTest, WithItsReaperKilledACommandRunsOnAndKeepsItsExitStatus) {
  Program& worker = Start("gpuworker --class bulk -- sh -c",
                          {"until test -e $0; do sleep 0.05; done; exit 7", directory_ / "go"});
  Settled(1);
  kill(ReaperOf(worker), SIGKILL);
  Switch("go", true);
  EXPECT_EQ(worker.Finish().exit.code, 7);
}

TEST_F(OrphansTest, ABulkProcessThatNobodyCanGateWaitsForACoordinator) {
  Program& worker = StartLatecomer();
  worker.Stop(SIGKILL);
  coordinator_->Stop(SIGKILL);
  Switch("go", true);
  ASSERT_TRUE(worker.Logs("waits up to a minute"));
  EXPECT_FALSE(worker.Said("ready"));
  Restart();
  ExpectLatecomerGatedAndStoppable(worker);
}

TEST_F(OrphansTest, NeitherAnOrphanNorASuspendedCommandHoldsUpRealtime) {
  StartCommand("orphan", "--class bulk -- scripted proc open say=ready repeat=5");
  Program& suspended =
      StartCommand("suspended", "--class bulk -- scripted proc open say=ready repeat=5");
  kill(Settled(2).workers(0).pid(), SIGKILL);
  killpg(suspended.pid(), SIGSTOP);
  Program& camera =
      StartWorker("camera", kRealtime + std::string("--gate on --require-protection"));
  EXPECT_THAT(camera.Log(), Not(HasSubstr("has not taken up")));
  killpg(suspended.pid(), SIGCONT);
  Settled(3);
  EXPECT_TRUE(Run("gpuctl stop orphan").exit.ok());
}

TEST_F(OrphansTest, ARealtimeCommandWithoutItsGpuworkerPausesBulkThatComesLater) {
  Program& camera = StartCommand(
      "camera", "--class realtime --gate on -- scripted proc open length=5 say=ready repeat=1");
  Settled(1);
  camera.Stop(SIGKILL);
  StartWorker("train", kBulk);
  EXPECT_TRUE(Eventually([&] { return ReportOf("train").gated_seconds() > 0; }));
  EXPECT_TRUE(Run("gpuctl stop camera").exit.ok());
}

TEST_F(OrphansTest, AStoppingCommandHeedsTheGateUntilItsLastSeconds) {
  coordinator_->Stop();
  StartCoordinator("--device 0 --bulk-min-share 0");
  Program& worker = StartCommand(
      "train", "--class bulk --grace 8s -- scripted proc open ignore-term say=ready repeat=5");
  const BulkMemory memory(worker.pid());
  const int64_t told_ns = NowNs();
  worker.Signal(SIGTERM);
  ASSERT_TRUE(Eventually([&] { return memory.forced(); }));
  EXPECT_GT(NowNs() - told_ns, 5 * kSecond);
}

TEST_F(OrphansTest, AProcessOnAnotherGpuIsNamedEvenIfTheCoordinatorDoesNotOwnThat) {
  Program& worker = Start(
      "gpuworker --class bulk --name train -- env -u LD_PRELOAD -u "
      "CUDA_MPS_PIPE_DIRECTORY CUDA_VISIBLE_DEVICES=1 scripted proc open "
      "say=ready sleep=60000");
  ASSERT_TRUE(Eventually([&] { return worker.Said("ready") && StatusOf("train").job_pid() != 0; }));
  Switch(fakes::kProcesses + Uuid(1), true, std::to_string(StatusOf("train").job_pid()));
  EXPECT_TRUE(worker.Logs("is on " + Uuid(1) + ", which is not its worker's"));
  EXPECT_FALSE(StatusOf("train").in_force());
}

TEST_F(OrphansTest, WithTheRuntimeDirectoryRemovedNewWorkersJoinTheSameMpsServer) {
  StartWorker("train", kBulk);
  const pid_t server = Settled(1).devices(0).mps_server_pid();
  for (const bool meanwhile_down : {false, true}) {
    if (meanwhile_down) coordinator_->Stop(SIGKILL);
    std::filesystem::rename(directory_ / "run", directory_ / fmt::format("{}", meanwhile_down));
    if (meanwhile_down) Restart();
    ASSERT_TRUE(Eventually([&] { return Run("gpuctl status").exit.ok(); }));
    Program& camera = StartWorker("camera", kRealtime);
    EXPECT_TRUE(Settled(2).workers(1).measured().mps());
    EXPECT_EQ(Status().devices(0).mps_server_pid(), server);
    camera.Stop();
  }
}

TEST_F(OrphansTest, WithEveryLinkToItsPipesRemovedNewWorkersRunOutsideMpsUntilItIsReplaced) {
  Program& worker = StartWorker("train", kBulk);
  const pid_t daemon = Status().devices(0).mps_daemon_pid();
  coordinator_->Stop(SIGKILL);
  for (const std::string& name : {std::string("run"), "run." + MpsDirectoryName(Uuid(0)),
                                  "state/gpulane/" + MpsDirectoryName(Uuid(0)) + "/pipes"})
    ASSERT_GT(std::filesystem::remove_all(directory_ / name), 1U) << name;
  Restart();
  EXPECT_TRUE(MakesProgress("train"));
  EXPECT_THAT(Status().devices(0).mps_problem(), HasSubstr("pipes have been removed"));
  StartWorker("later", kBulk);
  EXPECT_FALSE(StatusOf("later").granted().mps());
  worker.Stop();
  EXPECT_TRUE(Eventually([&] { return !Exists(daemon); }) && Reaches(0, v1::MPS_READY));
}

TEST_F(OrphansTest, OnlyACoordinatorsLockKeepsAnotherFromAGpu) {
  const std::vector<std::filesystem::path> files = FilesOf(0);
  const auto lock_file = std::ranges::find(files, ".lock", &std::filesystem::path::extension);
  ASSERT_NE(lock_file, files.end());
  coordinator_->Stop(SIGKILL);
  const UniqueFd file(open(lock_file->c_str(), O_RDWR | O_CLOEXEC));
  flock lock{.l_type = F_WRLCK};
  ASSERT_EQ(fcntl(file.get(), F_SETLK, &lock), 0);
  Restart();
  EXPECT_THAT(Run(fmt::format("gpucoordinator --address {0}/other.sock --state-dir {0}/other",
                              directory_.string()))
                  .err,
              HasSubstr(fmt::format("(pid {}, uid", coordinator_->pid())));
}

}  // namespace
}  // namespace gpulane::testing
