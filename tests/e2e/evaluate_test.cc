#include "tests/support/sandbox.h"

namespace gpulane::testing {
namespace {

class EvaluateTest : public Sandbox {
 protected:
  // Returns once its first worker has joined.
  Program& StartLongEvaluation() {
    Program& evaluation = Start("gpuctl evaluate --device host --duration 10m");
    EXPECT_TRUE(evaluation.Logs("alone"));
    EXPECT_TRUE(Eventually([&] {
      return std::ranges::any_of(Survivors(), [](pid_t pid) {
        return DescribeProcess(pid).value_or(ProcessInfo()).command == "gpulane-job";
      });
    }));
    return evaluation;
  }
};

TEST_F(EvaluateTest, WithAPrivateCoordinatorItMeasuresEveryPolicyAndLeavesNothing) {
  const auto evaluation = Ask<v1::Evaluation>(
      "evaluate --device host --duration 300ms",
      {"--realtime", "small --warmup 0s", "--bulk", "fma --blocks 2 --warmup 0s"});
  EXPECT_TRUE(evaluation.cpu_figures());
  EXPECT_THAT(evaluation.recommended(), IsEmpty());
  EXPECT_EQ(evaluation.baselines_size(), 2);
  ASSERT_GE(evaluation.results_size(), 4);
  EXPECT_EQ(evaluation.results(0).policy(), "timeslice");
  for (const v1::PolicyResult& result : evaluation.results()) {
    ASSERT_EQ(result.workers_size(), 2);
    EXPECT_GE(result.workers(0).jobs() + result.workers(0).dropped(), 200U);
  }
  EXPECT_THAT(Survivors(), IsEmpty());
  EXPECT_TRUE(std::filesystem::is_empty(directory_ / "run"));
}

TEST_F(EvaluateTest, ItLeavesTheCoordinatorsPolicyAndReportAsTheyWere) {
  StartCoordinator("--device host --policy priority");
  const Output output = Run("gpuctl evaluate --policies mps --duration 200ms --bulk-first");
  EXPECT_THAT(output.out,
              AllOf(HasSubstr("p99_ratio"), HasSubstr("bulk_kept"), HasSubstr("CPU figures")));
  EXPECT_THAT(output.err, HasSubstr("3/3 both under mps"));
  EXPECT_EQ(Status().devices(0).policy(), "priority");
  EXPECT_THAT(Ask<v1::Report>("report").workers(), IsEmpty());
}

TEST_F(EvaluateTest, ItDoesNotDisturbOtherWorkers) {
  StartCoordinator("--device host");
  StartWorker("camera", "--class realtime");
  const Output output = Run("gpuctl evaluate --force");
  EXPECT_EQ(output.exit.code, 1);
  EXPECT_THAT(output.err, HasSubstr("would disturb camera"));
}

TEST_F(EvaluateTest, WhenItIsKilledItsWorkersAndItsPolicyEnd) {
  Program& coordinator = StartCoordinator("--device host --policy priority");
  Program& evaluation = StartLongEvaluation();
  EXPECT_EQ(Status().devices(0).policy(), "timeslice");
  EXPECT_THAT(Run("gpuworker --class bulk").err, HasSubstr("`gpuctl evaluate` is using it"));

  evaluation.Stop(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return Status().devices(0).notes().empty(); }));
  EXPECT_EQ(Status().devices(0).policy(), "priority");
  EXPECT_THAT(Survivors(), ::testing::ElementsAre(coordinator.pid()));
}

TEST_F(EvaluateTest, WhenItIsKilledItsPrivateCoordinatorEnds) {
  StartLongEvaluation().Stop(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return Survivors().empty(); }));
}

TEST_F(EvaluateTest, CtrlCStopsEverythingBeforeItReturns) {
  EXPECT_THAT(StartLongEvaluation().Stop(SIGINT).err, HasSubstr("interrupted"));
  EXPECT_THAT(Survivors(), IsEmpty());
}

TEST_F(EvaluateTest, CtrlCWorksWhileTheCoordinatorIsSuspended) {
  Program& coordinator = StartCoordinator("--device host");
  Program& evaluation = StartLongEvaluation();
  coordinator.Signal(SIGSTOP);
  EXPECT_EQ(evaluation.Stop(SIGINT).exit.code, 1);
  coordinator.Signal(SIGCONT);
}

TEST_F(EvaluateTest, AWorkersRefusalEndsItWithTheReason) {
  const Output output = Run("gpuctl evaluate --device host --duration 200ms",
                            {"--realtime", "small --reserve 100% --warmup 0s"});
  EXPECT_EQ(output.exit.code, 1);
  EXPECT_THAT(output.err, HasSubstr("is free"));
}

}  // namespace
}  // namespace gpulane::testing
