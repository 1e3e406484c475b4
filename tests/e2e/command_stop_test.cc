// However a command ends, it leaves no work in flight under MPS.

#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

using ::testing::ElementsAre;

class CommandStopTest : public FakeGpus {
 protected:
  CommandStopTest() {
    Switch(fakes::kTrace, true);
    StartCoordinator("--device 0");
  }

  bool Terminated() const { return MpsCommands().find("terminate_client") != std::string::npos; }
};

TEST_F(CommandStopTest, EveryWayOfEndingWaitsForTheWork) {
  const std::vector<std::pair<std::string, ExitStatus>> endings = {
      {"", {}},
      {"_exit=4", {.code = 4}},
      {"raise=2 say=changed", {.signal = SIGINT}},
      {"reset-term raise=15 sleep=5000", {.signal = SIGTERM}},
      {"raise=11", {.signal = SIGSEGV}}};
  for (const auto& [ending, expected] : endings) {
    Switch(fakes::kTrace, true);
    const Output output =
        Run("gpuworker --class bulk -- scripted proc open length=400 launch " + ending);
    EXPECT_EQ(output.exit.Describe(), expected.Describe()) << ending;
    EXPECT_THAT(output.out, Not(HasSubstr("changed"))) << "the guard must not show";
    EXPECT_THAT(Trace(), ElementsAre("k 124 0")) << ending;
  }
  EXPECT_FALSE(Terminated());
}

TEST_F(CommandStopTest, OtherThreadsBeginNoWorkThatTheEndWouldCutOff) {
  for (const std::string ending : {"", "_exit=0", "raise=6"}) {
    Switch(fakes::kTrace, true);
    Run("gpuworker --class bulk --name job -- scripted proc open length=30 thread sleep=200 " +
        ending);
    EXPECT_EQ(ReportOf("job").launches(), Trace().size()) << ending;
  }
}

TEST_F(CommandStopTest, ACrashDuringLongWorkHasMpsEndThat) {
  EXPECT_EQ(
      Run("gpuworker --class bulk -- scripted proc open length=100000 launch raise=6").exit.signal,
      SIGABRT);
  EXPECT_TRUE(Terminated());
}

TEST_F(CommandStopTest, AStopDrainsAChildOfAShell) {
  Program& worker = Start("gpuworker --class bulk --name job -- sh -c",
                          {"scripted proc open length=500 launch say=ready sleep=60000; :"});
  ASSERT_TRUE(Eventually([&] { return worker.Said("ready"); }));
  EXPECT_THAT(Run("gpuctl stop job").out, HasSubstr("drained and stopped"));
  EXPECT_THAT(Trace(), ElementsAre("k 124 0"));
  EXPECT_FALSE(Terminated());
}

TEST_F(CommandStopTest, OneThatIgnoresTheStopIsTerminatedThroughMpsAndItsNeighbourGoesOn) {
  StartWorker("camera", kRealtime);
  Program& worker = StartCommand(
      "job", "--class bulk --grace 200ms -- scripted proc open ignore-term say=ready repeat=1");
  EXPECT_THAT(Run("gpuctl stop job").out, HasSubstr("was terminated"));
  EXPECT_TRUE(Terminated());
  EXPECT_FALSE(worker.Finish().exit.ok());
  EXPECT_TRUE(MakesProgress("camera"));
}

TEST_F(CommandStopTest, WorkThatNeverEndsIsEndedByMpsAndTheExitStatusIsKept) {
  const Output output = Run(
      "gpuworker --class bulk --grace 200ms -- scripted proc open length=100000 launch _exit=5");
  EXPECT_EQ(output.exit.code, 5);
  EXPECT_TRUE(Terminated());
}

TEST_F(CommandStopTest, WithoutThePreloadMpsEndsTheWorkBeforeTheSignal) {
  Program& worker = StartCommand(
      "job",
      "--class bulk --no-preload -- scripted proc open length=100000 launch say=ready sleep=60000");
  EXPECT_EQ(worker.Stop(SIGINT).exit.signal, SIGINT);
  EXPECT_TRUE(Terminated());
}

TEST_F(CommandStopTest, ACommandOutlivesItsKilledWorkerKeepsItsShareAndCanStillBeStopped) {
  Program& worker = StartCommand("job", "--class bulk -- scripted proc open say=ready repeat=5");
  const pid_t command = Settled(1).workers(0).job_pid();
  worker.Stop(SIGKILL);
  // With nobody to tell it when the gate is needed, it always waits there.
  EXPECT_TRUE(Eventually([&] { return std::ranges::count(Trace(), "wait") > 0; }));
  EXPECT_EQ(StatusOf("job").granted().sms(), 124U);
  EXPECT_THAT(Run("gpuctl status").out, HasSubstr("job's gpuworker has ended"));
  EXPECT_TRUE(Run("gpuctl stop job").exit.ok());
  EXPECT_FALSE(Exists(command));
  EXPECT_FALSE(Terminated());
}

}  // namespace
}  // namespace gpulane::testing
