// The real programs on a real GPU with real MPS. Needs an idle GPU.

#include "tests/support/sandbox.h"

namespace gpulane::testing {
namespace {

using NodeTest = Sandbox;

TEST_F(NodeTest, TheMainPathNeedsNoFlagsAndLeavesNothingRunning) {
  Program& coordinator = Start("gpucoordinator");
  Program& realtime = Start("gpuworker --class realtime");
  Program& bulk = Start("gpuworker --class bulk");
  const v1::Status status = Settled(2);
  for (const v1::WorkerStatus& worker : status.workers()) {
    const auto device =
        std::ranges::find(status.devices(), worker.device(), &v1::DeviceStatus::uuid);
    EXPECT_THAT(device->mps_client_pids(), Contains(worker.job_pid()));
    EXPECT_EQ(worker.measured().sms(), worker.granted().sms());
    EXPECT_TRUE(MakesProgress(worker.name()));
  }
  std::printf("%s\n%s", Run("gpuctl status").out.c_str(), Run("gpuctl report").out.c_str());
  for (Program* program : {&realtime, &bulk, &coordinator}) {
    EXPECT_TRUE(program->Stop(SIGINT).exit.ok()) << program->Log();
  }
  EXPECT_THAT(Survivors(), IsEmpty());
}

TEST_F(NodeTest, EveryWorkloadGivesTheRightResult) {
  StartCoordinator("--device 0");
  std::vector<Program*> workers;
  for (const std::string workload : {"small", "wide", "fma", "gemm", "membw", "copy"}) {
    workers.push_back(&Start(
        "gpuworker --class realtime --period 20ms --jobs 5 --warmup 0s --workload " + workload));
  }
  for (Program* worker : workers) EXPECT_TRUE(worker->Finish().exit.ok()) << worker->Log();
}

TEST_F(NodeTest, BulkThatCameFirstIsCappedForALaterRealtimeWorker) {
  StartCoordinator("--device 0 --policy reserve");
  Start("gpuworker --class bulk --workload fma");
  Start("gpuworker --class bulk --workload membw");
  Settled(2);
  StartWorker("camera", "--class realtime");
  const v1::Status status = Settled(3);
  EXPECT_EQ(status.workers(0).measured().sms() + status.workers(1).measured().sms(),
            status.devices(0).sms() - status.devices(0).reserved_sms());
  EXPECT_TRUE(MakesProgress("bulk-1"));
  EXPECT_TRUE(Run("gpuctl shutdown").exit.ok());
}

TEST_F(NodeTest, AMemoryLimitIsEnforced) {
  StartCoordinator("--device 0");
  const std::string membw =
      "gpuworker --class bulk --workload membw --bytes 1G --jobs 1 --warmup 0s";
  EXPECT_THAT(Run(membw + " --memory 1.5G").err, HasSubstr("raise --memory"));
  EXPECT_TRUE(Run(membw + " --memory 4G").exit.ok());
}

TEST_F(NodeTest, AJobThatOutlastsItsGraceIsTerminatedAndItsNeighbourGoesOn) {
  StartCoordinator("--device 0 --policy reserve");
  StartWorker("camera", "--class realtime");
  // Each kernel ends by itself in under a second.
  StartWorker("slow", "--class bulk --workload fma --iterations 20000000 --grace 100ms");
  EXPECT_THAT(Run("gpuctl stop slow").out, HasSubstr("was terminated"));
  EXPECT_TRUE(MakesProgress("camera"));
  EXPECT_TRUE(Run("gpuctl shutdown").exit.ok());
}

}  // namespace
}  // namespace gpulane::testing
