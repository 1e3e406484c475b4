// Job control in an interactive shell, for a command that is kept out of Ctrl-C's reach.

#include <pty.h>

#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

class TerminalTest : public FakeGpus {
 protected:
  TerminalTest() {
    StartCoordinator("--device 0");
    int primary = -1;
    int secondary = -1;
    openpty(&primary, &secondary, nullptr, nullptr, nullptr);
    keys_ = UniqueFd(primary);
    terminal_ = UniqueFd(secondary);
    environment_["PATH"] = BuiltProgram("").string() + ":" + environment_["PATH"];
    // A session's leader that opens a terminal gets it as its own.
    shell_ = &Start("/bin/sh -c", {R"(exec bash --norc -i 0<>"$0" 2>&0)", ttyname(secondary)});
  }
  void TearDown() override {
    shell_->Signal(SIGKILL);
    FakeGpus::TearDown();
  }

  void Type(std::string_view keys) const {
    ASSERT_EQ(write(keys_.get(), keys.data(), keys.size()), std::ssize(keys));
  }
  [[nodiscard]] bool Shows(const std::string& text) const {
    return Eventually([&] { return shell_->Said(text); });
  }
  [[nodiscard]] bool JobIsStopped() {
    return Eventually(
        [&] { return DescribeProcess(StatusOf("job").pid()).value_or(ProcessInfo()).suspended; });
  }

  static constexpr const char* kWorker = "gpuworker --class bulk --name job --no-preload -- ";
  UniqueFd keys_;
  UniqueFd terminal_;
  Program* shell_ = nullptr;
};

TEST_F(TerminalTest, UnderCtrlZOrInTheBackgroundItReadsNothingMeantForTheShell) {
  Type(std::string(kWorker) + "sed -u s/^/got-/\n");
  Settled(1);
  Type("one\n");
  ASSERT_TRUE(Shows("got-one"));
  Type("\x1a");
  ASSERT_TRUE(JobIsStopped());
  Type("bg; echo shell-$((1 + 1))\n");
  ASSERT_TRUE(Shows("shell-2") && JobIsStopped());
  Type("echo shell-$((1 + 2)); fg\n");
  ASSERT_TRUE(Shows("shell-3"));
  Type("two\n");
  EXPECT_TRUE(Shows("got-two"));
  EXPECT_FALSE(shell_->Said("got-echo"));
  Type("\x03");
  EXPECT_TRUE(Eventually([&] { return ReportOf("job").state() == v1::ENDED; }));
  EXPECT_EQ(ReportOf("job").failure(), "");
}

TEST_F(TerminalTest, ACommandThatSuspendsItselfReturnsThePromptAndGoesOnWithFg) {
  for (const std::string flag : {"--no-preload", "--grace=10s"}) {
    Type("gpuworker --class bulk --name job " + flag + " -- sh -c 'kill -TSTP $$; echo back$0' " +
         flag + "\n");
    ASSERT_TRUE(JobIsStopped());
    Type("echo prompt$?" + flag + "\n");
    ASSERT_TRUE(Shows("prompt148" + flag));
    EXPECT_FALSE(shell_->Said("back" + flag));
    Type("fg\n");
    ASSERT_TRUE(Shows("back" + flag));
    ASSERT_TRUE(Eventually([&] { return Status().workers().empty(); }));
  }
}

TEST_F(TerminalTest, AfterItHasReadCtrlCStillEndsItsGpuWorkFirst) {
  Type(std::string(kWorker) +
       "sh -c 'read line; exec scripted proc open length=100000 launch say=ready sleep=60000'\n");
  Settled(1);
  Type("go\n");
  ASSERT_TRUE(Shows("ready"));
  const pid_t worker = StatusOf("job").pid();
  ASSERT_TRUE(Eventually([&] { return tcgetpgrp(keys_.get()) == worker; }));
  Type("\x03");
  EXPECT_TRUE(Eventually([&] { return !Exists(worker); }));
  EXPECT_THAT(MpsCommands(), HasSubstr("terminate_client"));
}

}  // namespace
}  // namespace gpulane::testing
