// `gpuctl pause`, `resume` and `set`.

#include "tests/support/trainers.h"

namespace gpulane::testing {
namespace {

using PauseTest = Trainers;

TEST_F(PauseTest, APauseOutlivesACoordinatorAndLosesNothing) {
  Program& coordinator = StartCoordinator("--device 0");
  Program& trainer = StartTrainer("train", "", "", /*steps=*/600);
  EXPECT_EQ(Run("gpuctl pause train").out, "train is paused.\n");
  EXPECT_EQ(StatusOf("train").state(), v1::PAUSED);
  EXPECT_EQ(ReportOf("train").state(), v1::PAUSED);
  const size_t before = Kernels('t');
  coordinator.Stop(SIGKILL);
  StartCoordinator("--device 0");
  EXPECT_TRUE(StandsStill('t'));
  EXPECT_EQ(Kernels('t'), before);
  EXPECT_THAT(Run("gpuctl status").out, HasSubstr("it is paused until `gpuctl resume`"));
  EXPECT_EQ(Run("gpuctl resume train").out, "train is resumed.\n");
  EXPECT_EQ(trainer.Finish().out, "ready\ndone\n");
  EXPECT_EQ(Kernels('t'), 600U);
}

TEST_F(PauseTest, QueuedWorkEndsBeforeThePauseIsSaidToHold) {
  StartCoordinator("--device 0");
  StartCommand(
      "train",
      "--class bulk -- scripted proc open label=t length=50 launches=30 say=ready await=never");
  EXPECT_TRUE(Run("gpuctl pause train").exit.ok());
  EXPECT_EQ(Kernels('t'), 30U);
}

TEST_F(PauseTest, ATimedPauseEndsByItselfEvenWithNoCoordinator) {
  Program& coordinator = StartCoordinator("--device 0");
  StartTrainer("train");
  EXPECT_THAT(Run("gpuctl pause train --for 1s").out, HasSubstr("paused for 1s"));
  coordinator.Stop(SIGKILL);
  EXPECT_TRUE(Trains('t'));
  StartCoordinator("--device 0");
  EXPECT_TRUE(Becomes("train", v1::RUNNING));
}

TEST_F(PauseTest, NoKindOfStopIsBlockedNorItsCheckpoint) {
  StartCoordinator("--device 0");
  const std::vector<std::function<void(Program&)>> stops = {
      [&](Program&) { EXPECT_TRUE(Run("gpuctl stop train").exit.ok()); },
      [](Program& worker) { worker.Signal(SIGTERM); },
      [](Program& worker) { worker.Signal(SIGINT); },
      [&](Program&) { kill(StatusOf("train").job_pid(), SIGTERM); },
      [&](Program& worker) {
        worker.Signal(SIGKILL);
        EXPECT_TRUE(Run("gpuctl stop train").exit.ok());
      }};
  size_t saved = 0;
  for (const auto& stop : stops) {
    Program& trainer = StartTrainer("train", "--grace 60s");
    ASSERT_TRUE(Run("gpuctl pause train").exit.ok());
    stop(trainer);
    EXPECT_EQ(trainer.Finish().out, "ready\nsaved\n");
    EXPECT_EQ(Kernels('s'), ++saved);
  }
}

TEST_F(PauseTest, AllBulkIsPausedAndOneThatCannotBeIsNamed) {
  StartCoordinator("--device 0");
  StartCommand("bare",
               "--class bulk --no-preload --limit 20% -- scripted proc open say=ready await=never");
  StartTrainer("train", "--limit 20%");
  StartWorker("built-in", kBulk + std::string("--limit 20%"));
  const Output paused = Run("gpuctl pause --class bulk");
  EXPECT_EQ(paused.exit.code, 1);
  EXPECT_EQ(paused.out, "train is paused.\nbuilt-in is paused.\n");
  EXPECT_THAT(paused.err, HasSubstr("bare cannot be paused: it has --no-preload"));
  EXPECT_EQ(StatusOf("built-in").state(), v1::PAUSED);
  EXPECT_TRUE(StandsStill('t'));
  EXPECT_TRUE(Run("gpuctl resume --class bulk").exit.ok());
  EXPECT_TRUE(Trains('t'));
  EXPECT_TRUE(MakesProgress("built-in"));
}

TEST_F(PauseTest, WrongRequestsSayWhatIsMeant) {
  StartCoordinator("--device 0");
  StartWorker("camera", kRealtime);
  for (const auto& [command, text] : std::map<std::string, std::string>{
           {"pause", "name one worker, or give --class bulk"},
           {"pause camera", "it is realtime, and only bulk yields"},
           {"pause --class realtime", "write --class bulk"},
           {"pause nobody", "no running worker is named"},
           {"pause camera --for soon", "--for"},
           {"set camera --limit 20%", "can have no effect on camera"},
           {"set camera --weight 0", "--weight"}}) {
    const Output output = Run("gpuctl " + command);
    EXPECT_FALSE(output.exit.ok()) << command;
    EXPECT_THAT(output.err, HasSubstr(text));
  }
}

TEST_F(PauseTest, ALimitThrottlesARunningProgramByTimeAndOneWithNoEffectFails) {
  Program& coordinator = StartCoordinator("--device 0");
  StartTrainer("train", "--limit 50%");
  EXPECT_THAT(Run("gpuctl set train --limit 80%").err,
              HasSubstr("SMs for life, so a higher limit has no effect"));
  EXPECT_THAT(Run("gpuctl set train --limit 25%").out, HasSubstr("64 SMs for 52% of the time"));
  EXPECT_TRUE(Eventually([&] { return ReportOf("train").gated_seconds() > 0.5; }));
  EXPECT_TRUE(Trains('t'));
  coordinator.Stop(SIGKILL);
  StartCoordinator("--device 0");
  EXPECT_EQ(Settled(1).workers(0).granted().time_permille(), 516U);
  EXPECT_THAT(Run("gpuctl set train --limit 100%").out,
              HasSubstr("which it has for life, all the time"));
  EXPECT_FALSE(StatusOf("train").granted().gate_kernels());
}

TEST_F(PauseTest, AReservationThatWouldNotBeKeptFailsAndChangesNothing) {
  StartCoordinator("--device 0");
  StartTrainer("train");
  StartWorker("camera", kRealtime);
  const Output output = Run("gpuctl set camera --reserve 70%");
  EXPECT_EQ(output.exit.code, 1);
  EXPECT_THAT(output.err, AllOf(HasSubstr("would have no effect"), HasSubstr("train has 124 SMs")));
  EXPECT_EQ(StatusOf("camera").granted().reserved_sms(), 8U);
}

TEST_F(PauseTest, WeightsAreLiveAndTheLighterWaitsLonger) {
  StartCoordinator("--device 0");
  StartTrainer("heavy", "--weight 9");
  StartTrainer("light");
  EXPECT_TRUE(Eventually(
      [&] { return ReportOf("light").gated_seconds() > ReportOf("heavy").gated_seconds() + 1; }));
  EXPECT_TRUE(Trains('l'));
  EXPECT_TRUE(Eventually(
      [&] { return StatusOf("heavy").time_share() > 2 * StatusOf("light").time_share(); }));
  EXPECT_EQ(Run("gpuctl set light --weight 9").out, "light now has a weight of 9.\n");
  EXPECT_FALSE(StatusOf("heavy").granted().takes_turns());
}

TEST_F(PauseTest, ATrainerThatLaunchesFarAheadIsSaidToHaveTheGpuWhileItWaits) {
  StartCoordinator("--device 0");
  StartCommand("train",
               "--class bulk -- scripted proc open length=10 launches=600 say=ready await=never");
  EXPECT_TRUE(Eventually([&] { return StatusOf("train").time_share() > 0.8; }));
}

TEST_F(PauseTest, AWorkerThatLoadsAKernelOutOfTurnGetsItsTurn) {
  StartCoordinator("--device 0");
  StartTrainer("heavy", "--weight 3");
  StartTrainer("light", "", "loads");
  for (int turn = 0; turn < 5; ++turn) ASSERT_TRUE(Trains('h') && Trains('l'));
}

TEST_F(PauseTest, OneThatLoadsKernelsGoesOnUnderItsLimitWithoutItsGpuworker) {
  StartCoordinator("--device 0");
  Program& worker = StartTrainer("train", "--mps off --limit 20%", "loads");
  worker.Signal(SIGSTOP);
  bool trains = true;
  for (const int64_t until_ns = NowNs() + abi::kHeartbeatPatienceNs + kSecond;
       trains && NowNs() < until_ns;)
    trains = Trains('t');
  EXPECT_TRUE(trains);
  worker.Signal(SIGCONT);
}

TEST_F(PauseTest, ALaterLimitCountsTheSmsThatItAlreadyLacks) {
  StartCoordinator("--device 0");
  StartWorker("camera", kRealtime + std::string("--reserve 50%"));
  StartTrainer("train");
  EXPECT_THAT(Run("gpuctl set train --limit 50%").err, HasSubstr("has no effect"));
  ASSERT_TRUE(Run("gpuctl set train --limit 25%").exit.ok());
  const v1::Grant grant = StatusOf("train").granted();
  EXPECT_NEAR(grant.sms() * grant.time_permille() / 132e3, 0.25, 0.001);
}

TEST_F(PauseTest, WorkersWithSmsOfTheirOwnTakeNoTurns) {
  StartCoordinator("--device 0");
  StartTrainer("a", "--limit 20%");
  StartTrainer("b", "--limit 60%");
  EXPECT_THAT(Run("gpuctl set a --weight 3").out, HasSubstr("changes nothing until"));
  EXPECT_FALSE(StatusOf("b").granted().takes_turns());
  StartTrainer("c");
  EXPECT_TRUE(StatusOf("b").granted().takes_turns());
}

TEST_F(PauseTest, OutsideMpsALimitIsKeptByTimeAlone) {
  StartCoordinator("--device 0");
  StartTrainer("train", "--evict park --limit 50%");
  const v1::Grant grant = StatusOf("train").granted();
  EXPECT_EQ(grant.time_permille(), 500U);
  EXPECT_EQ(grant.sms(), Status().devices(0).sms());
  EXPECT_FALSE(grant.pool());
}

}  // namespace
}  // namespace gpulane::testing
