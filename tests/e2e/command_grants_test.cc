// What reaches a command of the policy, and what status says when something does not.

#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

class CommandGrantsTest : public FakeGpus {
 protected:
  static constexpr const char* kIdle = " scripted proc open launch sync say=ready await=never";

  bool StatusSays(const std::string& text) {
    return Eventually(
        [&] { return Run("gpuctl status --verbose").out.find(text) != std::string::npos; });
  }
};

TEST_F(CommandGrantsTest, ChildrenBelongToTheWorkerAndEachIsCharged) {
  StartCoordinator("--device 0");
  Start("gpuworker --class bulk --name job --memory 2G -- sh -c",
        {fmt::format("{0} & ({0} &); wait", kIdle)});
  ASSERT_TRUE(Eventually([&] { return StatusOf("job").device_pids_size() == 2; }));
  const v1::Status status = Settled(1);
  EXPECT_EQ(status.devices(0).promised_memory_bytes(), 4ULL << 30);
  EXPECT_THAT(status.workers(0).enforced(), AllOf(Contains("pool"), Contains("memory limit")));
  EXPECT_THAT(status.workers(0).not_enforced(), IsEmpty());
}

TEST_F(CommandGrantsTest, AChildThatMissesMpsIsNamedAndRequiredProtectionKeepsItOffTheGpu) {
  StartCoordinator("--device 0");
  Switch(fakes::kUnreachable, true);
  const Output refused =
      Run("gpuworker --class bulk --require-protection -- scripted proc open say=ran");
  EXPECT_THAT(refused.out, IsEmpty());
  EXPECT_THAT(refused.err, HasSubstr("off the GPU: it is not attached"));
  StartCommand("job", std::string("--class bulk --") + kIdle);
  EXPECT_TRUE(StatusSays("is not attached to our MPS server"));
  EXPECT_THAT(StatusOf("job").not_enforced(), Contains(HasSubstr("low priority (process")));
}

TEST_F(CommandGrantsTest, ALibraryThatDidNotTakeHoldIsNoticed) {
  StartCoordinator("--device 0");
  const std::string command = std::string(" -- env -u LD_PRELOAD") + kIdle;
  Program& worker = StartCommand("job", "--class bulk" + command);
  EXPECT_TRUE(StatusSays("NOT in force: pool (the preload library did not take hold"));
  EXPECT_FALSE(StatusOf("job").in_force());
  EXPECT_THAT(StatusOf("job").enforced(), Contains("low priority"));
  worker.Stop();
  const Output stopped = Run("gpuworker --class bulk --require-protection" + command);
  EXPECT_EQ(stopped.exit.code, 1);
  EXPECT_THAT(stopped.err, HasSubstr("--require-protection, and bulk-1's process"));
}

TEST_F(CommandGrantsTest, AContextOfItsOwnIsOutsideThePoolAndStatusSaysSo) {
  StartCoordinator("--device 0");
  StartCommand("job",
               "--class bulk -- scripted proc open own-context launch say=ready await=never");
  EXPECT_TRUE(StatusSays("a context of its own making"));
}

TEST_F(CommandGrantsTest, WithoutThePreloadAPercentageStandsInAndTheGateIsMissing) {
  StartCoordinator("--device 0");
  Program& worker = StartCommand(
      "job", "--class bulk --no-preload -- scripted proc open sms say=ready await=never");
  EXPECT_TRUE(worker.Said("sms 124"));
  const v1::WorkerStatus status = Settled(1).workers(0);
  EXPECT_THAT(status.enforced(), Contains("SM percentage"));
  EXPECT_THAT(status.not_enforced(), Contains("gate (--no-preload)"));
  StartWorker("camera", kRealtime + std::string("--gate on"));
  EXPECT_TRUE(StatusSays("job does not wait at the gate, as it has --no-preload"));
}

// A build without CUDA has no such library, and there the coordinator sees the same as here.
TEST_F(CommandGrantsTest, OnTheHostDeviceAMissingPreloadIsNotBlamedOnTheFlag) {
  StartCoordinator("--device host");
  StartCommand("job", "--class bulk --no-preload -- scripted proc say=ready await=never");
  StartWorker("camera", kRealtime + std::string("--gate on"));
  EXPECT_TRUE(StatusSays("job does not wait at the gate, as it has no preload library"));
  EXPECT_THAT(StatusOf("job").not_enforced(),
              Contains("gate (on the host device it needs marked jobs)"));
}

TEST_F(CommandGrantsTest, ALaterRealtimeWorkerGetsTheHeadroomOrElseTheGateAndIsTold) {
  StartCoordinator("--device 0");
  StartCommand("train", std::string("--class bulk --") + kIdle);
  StartWorker("built-in", kBulk);
  StartWorker("first", kRealtime);
  Program& second = StartWorker("second", kRealtime + std::string("--period 1s"));
  const v1::Status status = Settled(4);
  EXPECT_EQ(status.workers(1).granted().pool_step(), status.workers(0).granted().pool_step());
  EXPECT_EQ(status.workers(2).granted().reserved_sms(), 8U);
  EXPECT_TRUE(status.workers(3).granted().gate_kernels());
  EXPECT_THAT(second.Log(),
              AllOf(HasSubstr("relies on the gate alone"), HasSubstr("train has 124 SMs")));
}

TEST_F(CommandGrantsTest, AChangeOfPolicyLeavesACommandRunningAndSaysSo) {
  StartCoordinator("--device 0");
  StartCommand("train", std::string("--class bulk --") + kIdle);
  const pid_t command = Settled(1).workers(0).job_pid();
  EXPECT_THAT(Run("gpuctl policy set isolated").out, HasSubstr("until you restart them: train"));
  EXPECT_TRUE(StatusSays("train keeps the settings of an earlier policy"));
  Run("gpuctl policy set protect");
  EXPECT_EQ(Settled(1).workers(0).job_pid(), command);
}

TEST_F(CommandGrantsTest, AServerThatIsAlwaysBusyGivesUpTheGateAndIsTold) {
  StartCoordinator("--device 0");
  Program& server =
      StartCommand("server", "--class realtime -- scripted proc open length=50 say=ready repeat=0");
  EXPECT_TRUE(StatusSays("server does not use the gate: it is busy most of the time"));
  EXPECT_EQ(StatusOf("server").granted().reserved_sms(), 8U);
  EXPECT_TRUE(
      Eventually([&] { return server.Log().find("busy most of the time") != std::string::npos; }));
}

TEST_F(CommandGrantsTest, RealtimeMemoryIsJudgedByWhatIsFreeAndBulkIsKeptOutOfIt) {
  StartCoordinator("--device 0");
  Program& early = StartCommand(
      "early", "--class bulk -- scripted proc open say=ready await=go allocate=2000 allocate=2100");
  Switch(fakes::kFreeMemory, true, "10240");
  EXPECT_THAT(Run("gpuworker --class realtime --memory 11G -- true").err,
              HasSubstr("10.0 GiB is measured to be free"));
  StartCommand("server", std::string("--class realtime --memory 8G --") + kIdle);
  EXPECT_THAT(Run("gpuworker --class realtime --memory 3G -- true").err,
              HasSubstr("have reserved 8.00 GiB"));
  EXPECT_EQ(Run("gpuworker --class bulk -- printenv CUDA_MPS_PINNED_DEVICE_MEM_LIMIT").out,
            "0=73728M\n");
  Settled(2);
  Switch("go", true);
  EXPECT_EQ(early.Finish().out, "ready\nallocated 0\nallocated 2\n");
}

TEST_F(CommandGrantsTest, ABulkProcessBeyondTheLimitIsRefusedTheGpu) {
  StartCoordinator("--device 0");
  Program& worker = Start("gpuworker --class bulk -- sh -c",
                          {"for i in $(seq 49); do scripted proc open sleep=100000 & done; wait"});
  EXPECT_TRUE(worker.Logs("is refused the GPU, as nothing could pause it: its worker has 48"));
  EXPECT_TRUE(Eventually([&] { return Status().devices(0).mps_client_pids_size() == 48; }));
  Settled(1);
}

}  // namespace
}  // namespace gpulane::testing
