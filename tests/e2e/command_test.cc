// A user's command under gpuworker, on the host device: what it keeps of its own.

#include <fcntl.h>
#include <pty.h>

#include "common/os/wait.h"
#include "tests/support/sandbox.h"

namespace gpulane::testing {
namespace {

class CommandTest : public Sandbox {
 protected:
  CommandTest() { StartCoordinator("--device host"); }

  Output Shell(const std::string& script, const std::vector<std::string>& arguments = {}) {
    std::vector<std::string> more = {script, "sh"};
    more.insert(more.end(), arguments.begin(), arguments.end());
    return Run("gpuworker --class bulk -- sh -c", more);
  }
  Program& StartShell(const std::string& options, const std::string& script) {
    Program& worker = Start("gpuworker --class bulk --name job " + options + " -- sh -c", {script});
    EXPECT_TRUE(Eventually([&] { return worker.Said("ready"); })) << worker.Log();
    return worker;
  }
};

TEST_F(CommandTest, ArgumentsStreamsAndStatusAreTheCommands) {
  const Output output = Shell(R"(printf '[%s]' "$@"; echo oops >&2; exit 7)",
                              {"a b", "", "--help", "--", "$HOME;\n"});
  EXPECT_EQ(output.out, "[a b][][--help][--][$HOME;\n]");
  EXPECT_THAT(output.err, HasSubstr("oops\n"));
  EXPECT_EQ(output.exit.code, 7);
  EXPECT_EQ(ReportOf("bulk-1").failure(), "its command exited with status 7");
  EXPECT_EQ(Shell("kill -USR2 $$").exit.signal, SIGUSR2);
}

TEST_F(CommandTest, InputOtherDescriptorsAndSignalSettingsAreInherited) {
  const std::string script =
      R"(trap '' HUP; show='cat; cat <&7; ls /proc/self/fd; grep ^Sig[BI] /proc/self/status | cut -c1-8,18-'
    echo in | $0 sh -c "$show" 7< /proc/version)";
  const std::string bare = Run("/bin/sh -c", {script, "env"}).out;
  EXPECT_THAT(bare, AllOf(HasSubstr("in\nLinux"), HasSubstr("SigIgn")));
  EXPECT_EQ(
      Run("/bin/sh -c", {script, BuiltProgram("gpuworker").string() + " --class bulk --"}).out,
      bare);
}

TEST_F(CommandTest, AMissingOrUnrunnableProgramEndsAsInAShellAndTakesNoShare) {
  EXPECT_EQ(Run("gpuworker --class bulk -- no-such-program").exit.code, 127);
  EXPECT_THAT(Run("gpuworker --class bulk --", {"python train.py"}).err,
              HasSubstr("a word of its own"));
  EXPECT_EQ(Run("gpuworker --class bulk -- /proc/version").exit.code, 126);
  EXPECT_THAT(Ask<v1::Report>("report").workers(), IsEmpty());
}

TEST_F(CommandTest, ItHasTheTerminalAndCtrlCReachesItOnce) {
  int primary = -1;
  int secondary = -1;
  ASSERT_EQ(openpty(&primary, &secondary, nullptr, nullptr, nullptr), 0);
  const UniqueFd terminal(primary);
  const UniqueFd other_end(secondary);
  // A session's leader that opens a terminal gets it as its own.
  Program& worker = Start(
      "/bin/sh -c",
      {R"(exec "$0" --class bulk -- sh -c "$1" 0<> "$2")", BuiltProgram("gpuworker"),
       R"(trap 'echo interrupted' INT; read line < /dev/tty; echo "got $line"; sleep 60; sleep 1; exit 3)",
       ttyname(secondary)});
  ASSERT_EQ(write(primary, "hello\n", 6), 6);
  ASSERT_TRUE(Eventually([&] {
    return std::ranges::count(Descendants({worker.pid()}), "sleep", &ProcessInfo::command) > 0;
  })) << worker.Log();
  ASSERT_EQ(write(primary, "\x03", 1), 1);
  const Output output = worker.Finish();
  EXPECT_EQ(output.out, "got hello\ninterrupted\n");
  EXPECT_EQ(output.exit.code, 3);
}

TEST_F(CommandTest, SignalsArePassedOnAndAStopLetsItCleanUp) {
  Program& worker = StartShell("",
                               "trap 'echo poked' USR1; trap 'echo saved; exit 0' TERM; echo "
                               "ready; while sleep 0.05; do :; done");
  worker.Signal(SIGUSR1);
  ASSERT_TRUE(Eventually([&] { return worker.Said("poked"); }));
  EXPECT_THAT(Run("gpuctl stop job").out, HasSubstr("drained and stopped"));
  EXPECT_TRUE(worker.Said("saved"));
  EXPECT_TRUE(worker.Finish().exit.ok());
}

TEST_F(CommandTest, AStopLetsASuspendedCommandCleanUpWhateverBecameOfItsWorker) {
  for (const int signal : {SIGCONT, SIGSTOP, SIGKILL}) {
    Program& worker =
        StartShell("", "trap 'echo saved; exit 0' TERM; echo ready; while sleep 0.05; do :; done");
    kill(Settled(1).workers(0).job_pid(), SIGSTOP);
    worker.Signal(signal);
    ASSERT_TRUE(Eventually([&] { return worker.Running() == (signal != SIGKILL); }));
    EXPECT_TRUE(Run("gpuctl stop job").exit.ok());
    EXPECT_TRUE(worker.Said("saved")) << signal;
  }
}

TEST_F(CommandTest, ASignalToTheWholeGroupIsNotRepeated) {
  Program& worker = Start("gpuworker --class bulk -- python3 -uc", {R"(
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
print("ready")
print(signal.sigtimedwait({signal.SIGTERM}, 60).si_signo, signal.sigtimedwait({signal.SIGTERM}, 1)))"});
  ASSERT_TRUE(Eventually([&] { return worker.Said("ready"); }));
  killpg(worker.pid(), SIGTERM);
  EXPECT_EQ(worker.Finish().out, "ready\n15 None\n");
}

TEST_F(CommandTest, TheWorkerLastsAsLongAsWhatTheCommandLeavesAndAStopReachesThat) {
  Program& worker = StartShell("", "setsid sleep 100 & echo ready");
  ASSERT_TRUE(Eventually(
      [&] { return worker.Log().find("what it has left: sleep") != std::string::npos; }));
  const pid_t left = StatusOf("job").job_pid();
  EXPECT_TRUE(Exists(left));
  EXPECT_TRUE(worker.Stop().exit.ok());
  EXPECT_FALSE(Exists(left));
}

TEST_F(CommandTest, OneThatIgnoresTheStopIsKilledAfterItsGraceWithItsChildren) {
  Program& worker = StartShell("--grace 200ms", "trap '' TERM; sleep 100 & echo ready; wait");
  EXPECT_THAT(Run("gpuctl stop job").out, HasSubstr("did not stop within the --grace"));
  EXPECT_EQ(worker.Finish().exit.signal, SIGKILL);
}

TEST_F(CommandTest, ADurationEndsItAsASuccess) {
  EXPECT_TRUE(Run("gpuworker --class bulk --duration 100ms -- sleep 100").exit.ok());
}

TEST_F(CommandTest, RestartRunsItAgainUntilItSucceedsAndAStopIsFinal) {
  const std::string mark = directory_ / "tried";
  const Output output = Run("gpuworker --class bulk --name job --restart -- sh -c",
                            {"echo run; test -e $0 || { touch $0; exit 3; }", mark});
  EXPECT_TRUE(output.exit.ok());
  EXPECT_EQ(output.out, "run\nrun\n");
  EXPECT_EQ(ReportOf("job").restarts(), 1U);
  EXPECT_THAT(Events(v1::Event::RESTARTED), Contains(HasSubstr("exited with status 3")));

  Program& failing = Start("gpuworker --class bulk --name failing --restart -- false");
  ASSERT_TRUE(failing.Logs("again in 2 s"));
  EXPECT_TRUE(Run("gpuctl stop failing").exit.ok());
  EXPECT_FALSE(failing.Finish().exit.ok());
}

TEST_F(CommandTest, OneThatWaitsToBeRestartedDoesNotKeepThePolicyFromBeingInForce) {
  Program& failing = Start("gpuworker --class bulk --restart -- false");
  ASSERT_TRUE(failing.Logs("again in 2 s"));
  EXPECT_TRUE(Eventually([&] {
    const v1::Status status = Status();
    return status.workers(0).state() == v1::STARTING && status.devices(0).in_force();
  }));
}

TEST_F(CommandTest, OnTheHostBulkHasTheIdleClass) {
  EXPECT_THAT(Shell("chrt -p $$").out, HasSubstr("SCHED_IDLE"));
}

TEST_F(CommandTest, RequiredProtectionKeepsItFromStartingUnderAPolicyWithNone) {
  EXPECT_EQ(Run("gpuworker --class realtime --require-protection -- echo ran").out, "ran\n");
  Run("gpuctl policy set mps");
  for (const std::string job : {"-- echo ran", "--jobs 1"}) {
    const Output output = Run("gpuworker --class realtime --require-protection " + job);
    EXPECT_EQ(output.exit.code, 1);
    EXPECT_THAT(output.out, IsEmpty());
    EXPECT_THAT(output.err, HasSubstr("the mps policy keeps no SMs free"));
  }
}

}  // namespace
}  // namespace gpulane::testing
