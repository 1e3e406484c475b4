// A command's signals, relatives, limits and output are as they would be under `nice`.

#include <fcntl.h>
#include <sys/stat.h>

#include "common/os/files.h"
#include "common/os/wait.h"
#include "tests/support/other_users.h"

namespace gpulane::testing {
namespace {

class AsNiceTest : public Sandbox {
 protected:
  AsNiceTest() { environment_["PATH"] = BuiltProgram("").string() + ":" + environment_["PATH"]; }

  Program& StartUntilReady(const std::string& command, const std::string& script) {
    Program& worker = Start(command, {script});
    EXPECT_TRUE(Eventually([&] { return worker.Said("ready"); })) << worker.Log();
    return worker;
  }
  Program& StartJob(const std::string& options, const std::string& script) {
    return StartUntilReady("gpuworker --class bulk --name job " + options + " -- sh -c", script);
  }

  // A pipe that is full, and that nobody reads.
  std::string StalledPipe() {
    std::string path = directory_ / "pipe";
    mkfifo(path.c_str(), 0600);
    reader_ = UniqueFd(open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
    while (write(reader_.get(), "\n", 1) == 1) {
    }
    return path;
  }

  static constexpr const char* kIdle = "echo ready; while :; do sleep 0.05; done";
  Program& coordinator_ = StartCoordinator("--device host");
  UniqueFd reader_;
};

TEST_F(AsNiceTest, ASignalThatTheCommandHandlesBeginsNoStop) {
  Program& worker =
      StartJob("--grace 100ms", std::string("trap 'echo hup' HUP; trap 'echo int' INT; ") + kIdle);
  for (const auto& [signal, word] : {std::pair(SIGHUP, "hup"), std::pair(SIGINT, "int")}) {
    worker.Signal(signal);
    ASSERT_TRUE(Eventually([&, said = word] { return worker.Said(said); }));
    EXPECT_FALSE(worker.child.process().WaitForExit(500 * kMillisecond));
  }
  EXPECT_EQ(StatusOf("job").state(), v1::RUNNING);
  EXPECT_THAT(worker.Stop().err,
              HasSubstr("killed if it has not ended within the --grace of 100ms"));
}

TEST_F(AsNiceTest, AStopThatReachesTheCommandTooIsNoFailure) {
  Program& worker = StartJob("", "echo ready; exec sleep 100");
  const pid_t command = Settled(1).workers(0).job_pid();
  worker.Signal(SIGTERM);
  kill(command, SIGTERM);
  worker.Finish();
  EXPECT_EQ(ReportOf("job").failure(), "");
}

TEST_F(AsNiceTest, AFailureAfterAReloadIsAFailure) {
  Program& worker = StartJob("--grace 2h", std::string("trap 'exit 3' HUP; ") + kIdle);
  EXPECT_EQ(worker.Stop(SIGHUP).exit.code, 3);
  EXPECT_THAT(ReportOf("job").failure(), HasSubstr("3"));
}

TEST_F(AsNiceTest, TimersAndRealTimeSignalsArePassedOn) {
  for (const int signal : {SIGALRM, SIGXCPU, SIGRTMIN + 2}) {
    Program& worker = StartJob("", fmt::format("trap 'exit 7' {}; {}", signal, kIdle));
    EXPECT_EQ(worker.Stop(signal).exit.code, 7) << signal;
  }
}

TEST_F(AsNiceTest, AnInterruptLeavesAHelperInItsOwnSessionAlone) {
  Program& worker = StartJob("",
                             "env --default-signal setsid sleep 100 & trap 'sleep 0.3; ps -o stat= "
                             "$!; kill $!; exit' INT; "
                             "until test $(ps -o sid= $!) = $!; do :; done; " +
                                 std::string(kIdle));
  EXPECT_THAT(worker.Stop(SIGINT).out, HasSubstr("ready\nS"));
}

TEST_F(AsNiceTest, OneThatDiesOfCtrlCIsNeitherAFailureNorRestartedAndLeavesNothing) {
  Program& worker = StartJob("--restart", "sleep 100 & echo ready; sleep 100");
  EXPECT_EQ(worker.Stop(SIGINT).exit.signal, SIGINT);
  EXPECT_EQ(ReportOf("job").failure(), "");
}

TEST_F(AsNiceTest, AnyStatusAfterAStopCountsAsStoppedButAKillDoesNot) {
  Program& worker = StartJob("--grace 12h", std::string("trap 'exit 1' TERM; ") + kIdle);
  EXPECT_TRUE(Run("gpuctl stop job").exit.ok());
  EXPECT_EQ(worker.Finish().exit.code, 1);
  EXPECT_EQ(ReportOf("job").failure(), "");

  for (const bool orphan : {false, true}) {
    Program& slow = StartJob("--grace 100ms", std::string("trap '' TERM; ") + kIdle);
    Settled(1);
    if (orphan) slow.Stop(SIGKILL);
    const Output stopped = Run("gpuctl stop job");
    EXPECT_EQ(stopped.exit.code, 1);
    EXPECT_THAT(stopped.err, HasSubstr("raise its --grace"));
  }
}

TEST_F(AsNiceTest, ACoordinatorExitsWhileAStopIsWaitedFor) {
  Program& worker = StartJob("--grace 1h", std::string("trap '' TERM; trap exit USR1; ") + kIdle);
  Program& stop = Start("gpuctl stop job");
  ASSERT_TRUE(stop.Logs("waiting for up to"));
  EXPECT_TRUE(coordinator_.Stop().exit.ok());
  EXPECT_FALSE(stop.Finish().exit.ok());
  worker.Stop(SIGUSR1);
}

TEST_F(AsNiceTest, ChildrenThatGpuworkerInheritsAreNotTheCommands) {
  EXPECT_EQ(Run("/bin/bash -c", {"gpuworker --class bulk -- echo hello > >(cat)"}).exit.code, 0);

  // The sidecar's child loses its parent only once gpuworker runs.
  const std::string file = directory_ / "pid";
  Program& worker = StartUntilReady(
      "/bin/sh -c",
      fmt::format("(sleep 100 & echo $! > {0}; sleep 0.5) & exec gpuworker --class bulk --name job "
                  "--grace 100ms -- sh -c \"trap '' TERM; sleep 1; {1}\"",
                  file, kIdle));
  const Process sidecar = Process::Open(std::stoi(ReadFileEnd(file))).value();
  Run("gpuctl stop job");
  worker.Finish();
  EXPECT_TRUE(sidecar.Alive());
  sidecar.Signal(SIGKILL);
}

TEST_F(AsNiceTest, ItGetsTheLimitsThatGpuworkerWasGiven) {
  EXPECT_EQ(
      Run("/bin/sh -c", {"ulimit -Sn 100; ulimit -Sf 10; exec gpuworker --class bulk -- sh -c "
                         "'ulimit -Sn; ulimit -Sf'"})
          .out,
      "100\n10\n");
}

TEST_F(AsNiceTest, UnderALimitThatIsTooLowEachProgramNamesIt) {
  const auto under = [&](const std::string& limit, const std::string& command) {
    return Run("/bin/bash -c", {fmt::format("ulimit {}; {} 2>&1 | cat", limit, command)}).out;
  };
  for (const char* command :
       {"gpuctl status", "gpuworker --class bulk -- true", "gpucoordinator"}) {
    EXPECT_THAT(under("-n 12", command), HasSubstr("`ulimit -n`")) << command;
    if (LetOthersIn()) {
      EXPECT_THAT(under("", As(60001, "/usr/bin/prlimit --nproc=3 ") + command),
                  HasSubstr("`ulimit -u`"));
    }
  }
  EXPECT_THAT(under("-f 100", "gpuworker --class bulk --name job -- true"),
              HasSubstr("`ulimit -f`"));
  EXPECT_THAT(ReportOf("job").failure(), HasSubstr("`ulimit -f`"));
}

TEST_F(AsNiceTest, AFinishedJobGivesUpItsShareWhileItsSummaryWaitsForAReader) {
  Program& worker =
      Start("/bin/sh -c",
            {"exec gpuworker --class realtime --name job --warmup 0s --jobs 5 >" + StalledPipe()});
  ASSERT_TRUE(Eventually([&] { return ReportOf("job").jobs() == 5; }));
  EXPECT_TRUE(Eventually([&] { return Status().workers().empty(); }));
  EXPECT_TRUE(worker.Running());
  std::array<char, 1 << 16> text{};
  ASSERT_GT(read(reader_.get(), text.data(), text.size()), 0);
  EXPECT_TRUE(worker.Finish().exit.ok());
}

TEST_F(AsNiceTest, WithAReaderThatHasStalledEachProgramWorksAndExitsWhenTold) {
  const std::string pipe = StalledPipe();
  const auto start = [&](const std::string& command) -> Program& {
    return Start("/bin/sh -c", {fmt::format("exec {} >{} 2>&1", command, pipe)});
  };
  coordinator_.Stop();
  Program& coordinator = start("gpucoordinator --device host");
  ASSERT_TRUE(Eventually([&] { return Run("gpuctl status").exit.ok(); }));
  Program& built_in = start("gpuworker --class realtime --name camera --warmup 0s");
  Program& command = start("gpuworker --class bulk -- sleep 100");
  Settled(2);
  EXPECT_TRUE(MakesProgress("camera"));
  for (const Program* program : {&built_in, &command}) program->Signal(SIGTERM);
  EXPECT_TRUE(built_in.Finish().exit.ok());
  EXPECT_EQ(command.Finish().exit.signal, SIGTERM);
  EXPECT_TRUE(coordinator.Stop().exit.ok());
}

}  // namespace
}  // namespace gpulane::testing
