// Workers with several GPUs, on a node that has eight.

#include <random>
#include <thread>

#include "tests/fakes/fake_groups.h"
#include "tests/support/trainers.h"

namespace gpulane::testing {
namespace {

class SeveralGpusTest : public Trainers {
 protected:
  SeveralGpusTest() {
    Switch(fakes::kFreeMemory, true, "80000");
    UseKernelDriver();
    for (int gpu = 0; gpu < fakes::kGpus; ++gpu) NoteSwitchTime(gpu);
  }

  Program& StartNode() {
    environment_["CUDA_VISIBLE_DEVICES"] = "0,1,2,3,4,5,6,7";
    Program& coordinator = StartCoordinator("--state-dir " + directory_.string());
    environment_.erase("CUDA_VISIBLE_DEVICES");
    return coordinator;
  }

  std::string Sees(const std::string& options) {
    const Output output = Run("gpuworker --class bulk " + options + " -- scripted proc gpus");
    return output.exit.ok() ? Trim(output.out) : output.err;
  }

  std::vector<std::string> Uuids(const std::vector<int>& gpus) const {
    std::vector<std::string> uuids;
    uuids.reserve(gpus.size());
    for (const int gpu : gpus) uuids.push_back(Uuid(gpu));
    return uuids;
  }

  template <typename Worker>
  static std::vector<std::string> DevicesOf(const Worker& worker) {
    std::vector<std::string> uuids;
    for (const auto& part : worker.devices()) uuids.push_back(part.device());
    return uuids;
  }

  // Four ranks that all-reduce in each step, until `Ends`.
  Program& StartRanks(const std::string& name, const std::string& options, bool one_process) {
    const std::string ranks = "ranks " + name + " 4 0";
    Program& worker = Start(
        fmt::format("gpuworker --class bulk --name {} {} -- sh -c", name, options),
        {one_process ? ranks + " 0:0 1:1 2:2 3:3"
                     : "for r in 1 2 3; do " + ranks + " $r:$r & done; " + ranks + " 0:0 && wait"});
    EXPECT_TRUE(Trains(name[0])) << worker.Log();
    return worker;
  }

  [[nodiscard]] bool Ends(const std::string& name, Program& worker) {
    Switch(name + "-stop", true);
    const Output output = worker.Finish();
    return output.exit.ok() && output.out.ends_with("done\n");
  }

  // The number of the all-reduce that each rank has last begun.
  std::array<uint32_t, 4> Begun(const std::string& name) const {
    std::array<uint32_t, 4> begun = {};
    std::ifstream(directory_ / name).read(reinterpret_cast<char*>(begun.data()), sizeof begun);
    return begun;
  }

  [[nodiscard]] bool NoRankSpins(const std::string& name) const {
    const std::array<uint32_t, 4> begun = Begun(name);
    return std::ranges::count(begun, begun[0]) == 4;
  }

  void ExpectPausesToLeaveNoRankSpinning(bool one_process) {
    Program& worker = StartRanks("train", "--gpus 4", one_process);
    for (int round = 0; round < 5; ++round) {
      ASSERT_TRUE(Run("gpuctl pause train").exit.ok());
      EXPECT_TRUE(NoRankSpins("train"));
      ASSERT_TRUE(Run("gpuctl resume train").exit.ok());
      ASSERT_TRUE(Trains('t'));
    }
    EXPECT_TRUE(Ends("train", worker));
  }
};

// The parameter says whether one process has all the GPUs.
class RanksTest : public SeveralGpusTest, public ::testing::WithParamInterface<bool> {};
INSTANTIATE_TEST_SUITE_P(, RanksTest, ::testing::Bool(), [](const auto& shape) {
  return shape.param ? "OneProcess" : "AProcessForEachGpu";
});

TEST_F(SeveralGpusTest, AProgramSeesExactlyItsOwnNumberedFromZero) {
  StartNode();
  EXPECT_EQ(Sees("--device all"), "0,1,2,3,4,5,6,7 is 0 1 2 3 4 5 6 7");
  EXPECT_EQ(Sees("--device 5,2"), "5,2 is 5 2");
  StartCommand("server",
               "--class realtime --device 1 --reserve 50% -- scripted proc open "
               "say=ready await=never");
  EXPECT_EQ(Sees("--gpus 3"), "0,2,3 is 0 2 3");
  EXPECT_EQ(Sees("--gpus 2 --device 1,6,7"), "6,7 is 6 7");
  environment_["CUDA_VISIBLE_DEVICES"] = "4,6,7";
  EXPECT_EQ(Sees("--device all"), "4,6,7 is 4 6 7");
  EXPECT_EQ(Sees("--gpus 2"), "4,6 is 4 6");
  EXPECT_EQ(Sees(""), "4 is 4");
  EXPECT_THAT(Sees("--gpus 4"), HasSubstr("has 3 to choose from"));
}

TEST_F(SeveralGpusTest, WrongRequestsSayWhatIsMeant) {
  StartNode();
  EXPECT_THAT(Sees("--device 1,1"), HasSubstr("names GPU 1 twice"));
  EXPECT_THAT(Sees("--device 1,9"), HasSubstr("9"));
  EXPECT_THAT(Sees("--gpus all"), HasSubstr("write --device all"));
  EXPECT_THAT(Sees("--gpus 2 --mps on"), HasSubstr("leave out --mps on"));
  EXPECT_THAT(Run("gpuworker --class bulk --gpus 2").err, HasSubstr("runs on one GPU"));
  EXPECT_EQ(Status().workers_size(), 0);
}

TEST_F(SeveralGpusTest, AdmissionIsAllOrNothingAndTwoInTheQueueDoNotBlockEachOther) {
  StartNode();
  const auto job = [&](const std::string& name, const std::string& devices) -> Program& {
    Program& worker =
        Start(fmt::format("gpuworker --class bulk --name {0} --device {1} --memory "
                          "50G --wait-for-room -- scripted proc await={0}",
                          name, devices));
    EXPECT_TRUE(Eventually([&] { return !StatusOf(name).name().empty(); }));
    return worker;
  };
  const std::array jobs = {&job("a", "1"), &job("b", "0,1"), &job("c", "1,0")};
  EXPECT_EQ(Run("gpuworker --class bulk --device 1,2 --memory 50G -- true").exit.code, 75);
  for (const int gpu : {0, 2}) EXPECT_EQ(Status().devices(gpu).promised_memory_bytes(), 0U);
  Switch("a", true);
  EXPECT_TRUE(Eventually([&] { return StatusOf("b").job_pid() > 0; }));
  EXPECT_EQ(StatusOf("c").queue_place(), 1U);
  for (const char* name : {"b", "c"}) Switch(name, true);
  for (Program* worker : jobs) EXPECT_TRUE(worker->Finish().exit.ok());
}

TEST_F(SeveralGpusTest, MemoryIsLimitedOnEachGpuByItself) {
  StartNode();
  EXPECT_EQ(Run("gpuworker --class bulk --device 2,3 --memory 1500M -- scripted proc open "
                "allocate=700 allocate=700 device=1 allocate=700 allocate=700")
                .out,
            "allocated 0\nallocated 2\nallocated 0\nallocated 2\n");
}

TEST_P(RanksTest, TheWorkerShowsOnceWithAPartForEachGpuThroughARestart) {
  Program& coordinator = StartNode();
  Program& worker = StartRanks("train", "--device 4,5,6,7", GetParam());
  StartWorker("camera", kRealtime + std::string("--device 6 --preempt on"));
  Settled(2);
  coordinator.Stop(SIGKILL);
  EXPECT_TRUE(Trains('t'));
  StartNode();
  Settled(2);
  // Until a process has reported to the new coordinator, it may be on any of the GPUs.
  ASSERT_TRUE(Eventually([&] { return StatusOf("train").devices(2).device_pids_size() == 1; }));
  const v1::WorkerStatus status = StatusOf("train");
  ASSERT_EQ(DevicesOf(status), Uuids({4, 5, 6, 7}));
  for (int part = 0; part < 4; ++part) {
    EXPECT_FALSE(status.devices(part).granted().mps());
    EXPECT_EQ(status.devices(part).granted().slices().compute_us() > 0, part == 2) << part;
  }
  const pid_t pid = status.devices(2).device_pids(0);
  const auto slice = [&](int device) {
    return ReadFileEnd(directory_ / fakes::SliceFile(pid, fakes::GroupOf(fakes::kCompute, device)));
  };
  EXPECT_TRUE(Eventually([&] { return slice(2) == "5"; }));
  EXPECT_NE(slice(1), "5");
  EXPECT_TRUE(Ends("train", worker));
  const v1::WorkerReport report = ReportOf("train");
  ASSERT_EQ(DevicesOf(report), Uuids({4, 5, 6, 7}));
  for (const v1::DeviceReport& part : report.devices())
    EXPECT_EQ(part.launches(), 3 * Begun("train")[0]);
  EXPECT_EQ(report.launches(), 12 * Begun("train")[0]);
  EXPECT_EQ(DevicesOf(ReportOf("camera")), Uuids({6}));
}

TEST_P(RanksTest, APauseLeavesNoRankSpinning) {
  StartNode();
  ExpectPausesToLeaveNoRankSpinning(GetParam());
}

TEST_P(RanksTest, CollectivesGoOnUnderRandomHoldsAndTurns) {
  StartNode();
  Program& first = StartRanks("first", "--device 0,1,2,3 --weight 2", GetParam());
  Program& other = StartRanks("other", "--device 5,4,3,2", GetParam());
  StartTrainer("train", "--device 1 --mps off");
  for (const int gpu : {0, 2, 5}) {
    StartWorker(fmt::format("hold-{}", gpu),
                fmt::format("--class realtime --iterations 4 --period 20ms --arrivals poisson "
                            "--gate on --preempt off --seed {0} --device {0}",
                            gpu));
  }
  std::minstd_rand random(1);
  for (int round = 0; round < 4; ++round) {
    const std::string name = random() % 2 == 0 ? "first" : "other";
    const uint32_t begun = Begun(name)[0];
    ASSERT_TRUE(Eventually([&] { return Begun(name)[0] > begun + 10; }));
    ASSERT_TRUE(Run("gpuctl pause " + name).exit.ok());
    EXPECT_TRUE(NoRankSpins(name));
    ASSERT_TRUE(Run("gpuctl resume " + name).exit.ok());
  }
  EXPECT_TRUE(Trains('t'));
  EXPECT_TRUE(MakesProgress("hold-2"));
  EXPECT_GT(ReportOf("other").gated_seconds(), 0);
  EXPECT_TRUE(Ends("first", first));
  EXPECT_TRUE(Ends("other", other));
}

TEST_P(RanksTest, ARankThatLoadsAKernelOutOfTurnGoesOnInItsNextTurn) {
  StartNode();
  Switch("first-loading", true);
  Program& first = StartRanks("first", "--device 0,1,2,3", GetParam());
  Program& other = StartRanks("other", "--device 0,1,2,3", GetParam());
  for (int turn = 0; turn < 4; ++turn) ASSERT_TRUE(Trains('o') && Trains('f'));
  EXPECT_TRUE(Ends("first", first));
  EXPECT_TRUE(Ends("other", other));
}

TEST_F(SeveralGpusTest, ARankThatLoadsAKernelIsNotLeftSpinningByAPause) {
  StartNode();
  Switch("train-loading", true);
  ExpectPausesToLeaveNoRankSpinning(/*one_process=*/false);
}

TEST_P(RanksTest, ALimitHoldsOnEachGpuByTime) {
  StartNode();
  Program& worker = StartRanks("train", "--gpus 4 --limit 50% --require-protection", GetParam());
  Settled(1);
  for (const v1::WorkerStatus status = StatusOf("train"); const auto& part : status.devices())
    EXPECT_EQ(part.granted().time_permille(), 500U);
  EXPECT_TRUE(Ends("train", worker));
}

TEST_F(SeveralGpusTest, AParkedWorkerComesBackWithItsSliceOnEachGpu) {
  StartNode();
  StartWorker("camera", kRealtime + std::string("--device 1 --preempt on"));
  Program& worker =
      StartCommand("train",
                   "--class bulk --device 0,1 -- scripted proc open launch sync "
                   "device=1 launch sync say=ready await=go regroup=2 say=back await=never");
  ASSERT_TRUE(Run("gpuctl pause train --free-memory").exit.ok());
  Switch("go", true);
  ASSERT_TRUE(Eventually([&] { return worker.Said("back"); }));
  ASSERT_TRUE(Run("gpuctl resume train").exit.ok());
  const std::string slice =
      fakes::SliceFile(StatusOf("train").job_pid(), fakes::GroupOf(fakes::kCompute, 1));
  EXPECT_TRUE(Eventually([&] { return ReadFileEnd(directory_ / slice) == "5"; }));
}

TEST_P(RanksTest, AWorkerEndsOutOfTurnWithCollectivesQueued) {
  StartNode();
  Program& first = StartRanks("first", "--device 0,1,2,3", GetParam());
  Program& other = StartRanks("other", "--device 0,1,2,3 --weight 20", GetParam());
  EXPECT_THAT(Run("gpuctl stop first").out, HasSubstr("first has drained and stopped"));
  first.Finish();
  EXPECT_TRUE(Ends("other", other));
}

TEST_F(SeveralGpusTest, IndependentGroupsOfRanksDoNotKeepEachOtherFromPausing) {
  StartNode();
  for (const char* name : {"a-slow", "b-slow"}) Switch(name, true);
  Program& worker =
      Start("gpuworker --class bulk --name train --gpus 6 -- sh -c",
            {"ranks a 2 0 0:0 & ranks a 2 0 1:1 & ranks b 2 0 0:2 & ranks b 2 0 1:3 & "
             "ranks c 2 0 0:4 1:5 && wait"});
  ASSERT_TRUE(Trains('a') && Trains('b') && Trains('c'));
  ASSERT_TRUE(Run("gpuctl pause train").exit.ok());
  for (const char* name : {"a", "b", "c"}) {
    EXPECT_TRUE(StandsStill(name[0]));
    EXPECT_EQ(Begun(name)[0], Begun(name)[1]);
  }
  ASSERT_TRUE(Run("gpuctl resume train").exit.ok());
  for (const char* name : {"a-stop", "b-stop"}) Switch(name, true);
  EXPECT_TRUE(Ends("c", worker));
}

TEST_F(SeveralGpusTest, ALauncherThatCountsFromZeroIsWarnedWhereThatIsAmbiguous) {
  StartNode();
  const std::string narrowed = " -- env CUDA_VISIBLE_DEVICES=0 scripted proc gpus";
  const Output clear = Run("gpuworker --class bulk --device 4,5" + narrowed);
  EXPECT_EQ(clear.out, "0 is 4\n");
  EXPECT_THAT(clear.err, Not(HasSubstr("two ranks may get")));
  EXPECT_THAT(Run("gpuworker --class bulk --device 1,2" + narrowed).err,
              HasSubstr("two ranks may get"));
}

TEST_F(SeveralGpusTest, AFaultOnOneGpuHarmsNoWorkerThatIsOnlyOnOthers) {
  StartNode();
  Program& hit = StartRanks("hit", "--device 0,1,2,3", true);
  Program& spared = StartRanks("spared", "--device 4,5,6,7", true);
  StartWorker("camera", kRealtime + std::string("--device 0"));
  Switch(fakes::kFaultOutsideMps + Uuid(2), true);
  EXPECT_EQ(hit.Finish().exit.code, 70);
  EXPECT_TRUE(Trains('s'));
  EXPECT_TRUE(MakesProgress("camera"));
  EXPECT_EQ(ReportOf("camera").restarts(), 0U);
  EXPECT_TRUE(Ends("spared", spared));
}

TEST_F(SeveralGpusTest, AServerOnOneGpuEvictsTheWholeWorker) {
  StartNode();
  StartTrainer("train", "--device 0,1 --memory 60G --evict restart");
  Program& server = StartCommand(
      "server",
      "--class realtime --device 1 --memory 40G -- scripted proc open say=ready await=go");
  EXPECT_EQ(Kernels('s'), 1U);
  EXPECT_EQ(Status().devices(0).promised_memory_bytes(), 0U);
  Switch("go", true);
  EXPECT_TRUE(server.Finish().exit.ok());
  EXPECT_TRUE(Trains('t'));
  EXPECT_EQ(DevicesOf(StatusOf("train")), Uuids({0, 1}));
}

TEST_F(SeveralGpusTest, AdmissionSaysWhatItMeansForASmallRealtimeWorker) {
  StartNode();
  StartWorker("camera", kRealtime + std::string("--device 1"));
  EXPECT_TRUE(StartTrainer("train", "--device 0,1").Logs("even a small realtime job waits"));
}

TEST_F(SeveralGpusTest, ARealtimeWorkerIsProtectedOnEach) {
  StartNode();
  StartTrainer("train", "--device 3");
  StartCommand("server",
               "--class realtime --device 2,3 -- scripted proc open launches=3 device=1 "
               "launches=5 say=ready await=never");
  Settled(2);
  for (const v1::WorkerStatus status = StatusOf("server"); const auto& part : status.devices())
    EXPECT_TRUE(part.granted().preempts());
  EXPECT_TRUE(Eventually([&] { return ReportOf("server").launches() == 8; }));
  EXPECT_EQ(ReportOf("server").devices(1).launches(), 5U);
}

TEST_F(SeveralGpusTest, AScenarioCanHaveOne) {
  ASSERT_TRUE(WriteFile(directory_ / "two.toml", R"([[realtime]]
iterations = 4
period = "5ms"
[[bulk]]
gpus = 2
command = "ranks train 2 0 0:0 1:1"
)")
                  .ok());
  const auto result =
      Ask<v1::Evaluation>("evaluate --policies protect --duration 1s", {directory_ / "two.toml"});
  EXPECT_EQ(result.results_size(), 1);
  EXPECT_GT(Begun("train")[1], 0U);
}

}  // namespace
}  // namespace gpulane::testing
