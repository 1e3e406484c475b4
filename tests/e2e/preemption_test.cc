// Time slices, from the plan to the kernel driver, and what stands in where they cannot be had.

#include "common/abi/slices.h"
#include "tests/fakes/fake_groups.h"
#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

constexpr const char* kIdle = " -- scripted proc open launch sync say=ready await=never";

class PreemptionTest : public FakeGpus {
 protected:
  PreemptionTest() {
    UseKernelDriver();
    std::filesystem::create_symlink(kKernelDriver, directory_ / "libtorch.so");
  }

  std::filesystem::path TimingFile() const { return directory_ / ("switch-time-" + Uuid(0)); }
  Program& StartUntimed(const std::string& options = "") {
    return StartCoordinator(
        fmt::format("--device 0 --state-dir {} {}", directory_.string(), options));
  }
  Program& StartTimed(const std::string& options = "") {
    NoteSwitchTime(0);
    return StartUntimed(options);
  }

  // A program that has a framework's library loaded.
  Program& StartServer(const std::string& options = "", const std::string& command = kIdle) {
    environment_["LD_PRELOAD"] = directory_ / "libtorch.so";
    Program& server = StartCommand("server", "--class realtime " + options + command);
    environment_["LD_PRELOAD"] = kKernelDriver;
    return server;
  }

  [[nodiscard]] bool Has(pid_t pid, int us, fakes::Engine engine = fakes::kCompute) const {
    return Eventually([&] {
      return ReadFileEnd(directory_ / fakes::SliceFile(pid, engine)) == std::to_string(us);
    });
  }
  pid_t MpsServer() { return Status().devices(0).mps_server_pid(); }
  v1::Grant GrantOf(const std::string& name) { return StatusOf(name).granted(); }

  void ExpectTheGateToStandIn(v1::Preemption why, const std::string& words) {
    StartServer();
    EXPECT_EQ(Status().devices(0).preemption(), why);
    const v1::Grant grant = GrantOf("server");
    EXPECT_TRUE(grant.mps() && grant.gate_kernels() && !grant.preempts());
    EXPECT_THAT(Run("gpuctl status").out, AllOf(HasSubstr(words), HasSubstr("the gate stands in")));
  }
};

TEST_F(PreemptionTest, SlicesAreShortOnlyWhileAServerIsThere) {
  StartTimed();
  StartCommand("train", std::string("--class bulk") + kIdle);
  EXPECT_TRUE(Has(MpsServer(), 2048));
  Program& server = StartServer();
  EXPECT_TRUE(Has(MpsServer(), 5));
  EXPECT_TRUE(Has(StatusOf("server").job_pid(), 50'000));
  EXPECT_TRUE(Has(StatusOf("train").job_pid(), 10, fakes::kCopy));
  Settled(2);
  EXPECT_FALSE(StatusOf("server").measured().mps());
  EXPECT_THAT(Run("gpuctl status --verbose").out,
              AllOf(HasSubstr("interrupting bulk kernels, since it uses a"),
                    HasSubstr("Reserved: 8 of 132 SMs, with none kept free")));
  server.Stop();
  EXPECT_TRUE(Has(MpsServer(), 2048));
  EXPECT_TRUE(Has(StatusOf("train").job_pid(), 1024, fakes::kCopy));
}

TEST_F(PreemptionTest, ASmallProgramStaysInMpsAndSoDoesAServerThatComesAfterIt) {
  StartTimed();
  StartCommand("small", std::string("--class realtime") + kIdle);
  StartServer();
  Settled(2);
  EXPECT_EQ(GrantOf("small").choice(), v1::SMALL_JOB);
  EXPECT_EQ(GrantOf("small").reserved_sms(), 8U);
  EXPECT_EQ(GrantOf("server").choice(), v1::BESIDE_MPS);
  EXPECT_TRUE(StatusOf("server").measured().mps());
  EXPECT_THAT(Run("gpuworker --class realtime --mps off -- true").err,
              HasSubstr("would hold up small"));
  EXPECT_TRUE(Has(MpsServer(), 2048));
}

TEST_F(PreemptionTest, BulkThatStartsWithAServerWaitsForItsChoiceAndGetsTheWholeGpu) {
  StartTimed();
  StartServer("", " -- scripted proc say=ready await=go open launch sync await=never");
  Program& bulk = Start(
      "gpuworker --class bulk --name train -- scripted proc say=opening open sms await=never");
  ASSERT_TRUE(Eventually([&] { return bulk.Said("opening"); }));
  EXPECT_TRUE(GrantOf("train").undecided());
  Switch("go", true);
  EXPECT_TRUE(Eventually([&] { return bulk.Said("132"); }));
  EXPECT_FALSE(GrantOf("train").pool());

  Program& late = StartCommand("late", std::string("--class realtime") + kIdle);
  EXPECT_TRUE(GrantOf("late").preempts());
  EXPECT_TRUE(late.Logs("takes turns with other realtime contexts"));
  EXPECT_TRUE(late.Logs("would be faster on reserved SMs"));
}

TEST_F(PreemptionTest, AGivenHeadroomStillHolds) {
  StartTimed("--headroom 8sm");
  StartServer();
  EXPECT_THAT(Run("gpuworker --class bulk -- scripted proc open sms").out, HasSubstr("124"));
  EXPECT_THAT(Run("gpuworker --class bulk --limit 100% -- scripted proc open sms").out,
              HasSubstr("132"));
}

TEST_F(PreemptionTest, SlicesAreRightAfterANewCoordinatorAndANewMpsServer) {
  Program& first = StartTimed();
  StartWorker("train", kBulk);
  Program& server = StartServer();
  const pid_t old = MpsServer();
  ASSERT_TRUE(Has(old, 5));
  first.Stop(SIGKILL);
  StartUntimed();
  Settled(2);
  EXPECT_TRUE(GrantOf("server").preempts());
  EXPECT_TRUE(Has(old, 5));

  kill(old, SIGKILL);
  ASSERT_TRUE(Eventually([&] { return MpsServer() != old && MpsServer() != 0; }));
  EXPECT_TRUE(Has(MpsServer(), 5));
  EXPECT_TRUE(server.Running());
  server.Stop();
  EXPECT_TRUE(Has(MpsServer(), 2048));
}

TEST_F(PreemptionTest, AServerPreemptsAgainAfterASpellUnderAnotherPolicy) {
  StartTimed();
  StartServer();
  StartWorker("train", kBulk);
  Run("gpuctl policy set pool");
  EXPECT_TRUE(Has(MpsServer(), 2048));
  Run("gpuctl policy set protect");
  EXPECT_TRUE(Has(MpsServer(), 5));
}

TEST_F(PreemptionTest, ACoordinatorWithAnotherPolicyChoosesAgain) {
  Program& first = StartTimed("--policy pool");
  StartWorker("camera", kRealtime);
  first.Stop(SIGKILL);
  StartUntimed("--policy preempt");
  Settled(1);
  EXPECT_TRUE(GrantOf("camera").preempts());
}

TEST_F(PreemptionTest, AReservationThatIsSetBeforeItChoosesMeansMps) {
  StartTimed();
  StartServer("", " -- scripted proc say=ready await=go open launch sync await=never");
  Run("gpuctl set server --reserve 32sm");
  Switch("go", true);
  EXPECT_TRUE(Eventually([&] { return GrantOf("server").choice() == v1::SHARE_GIVEN; }));
}

TEST_F(PreemptionTest, TheProbeTimesASwitchAndKeepsTheResultForThatDriver) {
  Switch(TimingFile().filename(), true, "575.0 200000\n");
  // A busy machine can make a fake look slow.
  EXPECT_TRUE(Eventually([&] {
    StartUntimed().Stop();
    return ReadFileEnd(TimingFile()).starts_with("580.0 ");
  }));
}

TEST_F(PreemptionTest, SlicesThatHaveNoEffectAreNotTrusted) {
  Switch(fakes::kSlicesIgnored, true);
  StartUntimed();
  ExpectTheGateToStandIn(v1::SLICES_IGNORED, "has no effect");
  EXPECT_TRUE(Has(MpsServer(), 2048));
}

TEST_F(PreemptionTest, NorAreSlicesThatTheDriverRefuses) {
  Switch(fakes::kSlicesRefused, true);
  StartUntimed();
  ExpectTheGateToStandIn(v1::UNKNOWN_DRIVER, "not of a kind");
  Run("gpuctl policy set preempt");
  StartWorker("camera", kRealtime);
  EXPECT_THAT(Status().devices(0).not_in_force(), Contains(HasSubstr("cannot preempt here")));
}

TEST_F(PreemptionTest, NorIsAnMpsServerThatDoesNotAnswer) {
  Switch(fakes::kServerUnwatched, true);
  StartTimed();
  ExpectTheGateToStandIn(v1::SERVER_LACKS_LIBRARY, "lacks libgpulane-slices.so");
}

TEST_F(PreemptionTest, TheMpsServerIgnoresOrdersThatOthersCouldHaveWritten) {
  Program& coordinator = StartTimed();
  StartServer();
  const pid_t server = MpsServer();
  StartCommand("train", std::string("--class bulk") + kIdle);
  ASSERT_TRUE(Has(server, 5));
  coordinator.Stop(SIGKILL);
  const auto order = [&](uint16_t us, std::filesystem::perms perms) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(directory_ / "run")) {
      if (entry.path().filename() != abi::kSliceOrdersFile) continue;
      const abi::Slices slices{.compute_us = us};
      Switch("orders", true, {reinterpret_cast<const char*>(&slices), sizeof slices});
      permissions(directory_ / "orders", perms);
      rename(directory_ / "orders", entry.path());
      return;
    }
  };
  order(77, std::filesystem::perms::all);
  usleep(100'000);
  EXPECT_TRUE(Has(server, 5));
  order(88, std::filesystem::perms::owner_read);
  EXPECT_TRUE(Has(server, 88));
  StartUntimed();
  EXPECT_TRUE(Has(server, 5));
}

TEST_F(PreemptionTest, AnExclusiveGpuHasNoSecondContext) {
  Switch(fakes::kComputeMode, true, "3");
  StartTimed();
  ExpectTheGateToStandIn(v1::EXCLUSIVE_MODE, "exclusive compute mode");
  for (const std::string option : {"--preempt on", "--mps off"}) {
    const Output output = Run("gpuworker --class realtime " + option + " -- true");
    EXPECT_FALSE(output.exit.ok());
    EXPECT_THAT(output.err, AllOf(HasSubstr(option), HasSubstr("needs a second context")));
  }
}

TEST_F(PreemptionTest, BulkContextsOutsideMpsHaveTheirOwnSlicesAndTakeTurns) {
  StartTimed();
  Switch(fakes::kTrace, true);
  StartServer();
  for (const std::string name : {"a", "b"}) {
    StartCommand(name, "--class bulk --mps off -- scripted proc open length=2 label=" + name +
                           " say=ready repeat=0");
  }
  Settled(3);
  EXPECT_TRUE(GrantOf("a").takes_turns() && GrantOf("b").takes_turns());
  EXPECT_TRUE(Has(StatusOf("a").job_pid(), 5));
  EXPECT_TRUE(Has(StatusOf("a").job_pid(), 2048)) << "in the middle of the other's turn";
  for (const char* line : {"a 132 0", "b 132 0"}) {
    Switch(fakes::kTrace, true);
    EXPECT_TRUE(Eventually([&] { return std::ranges::count(Trace(), line) > 10; }));
  }
}

TEST_F(PreemptionTest, AServerLingersOnlyAfterGraphsThatComeBackToBack) {
  StartTimed();
  const auto lingers = [&](const std::string& options, const std::string& token) {
    Switch(fakes::kTrace, true);
    std::string command = "gpuworker --class realtime " + options + " -- scripted proc open";
    for (int i = 0; i < 12; ++i) command += token;
    EXPECT_TRUE(Run(command).exit.ok());
    return std::ranges::count(Trace(), "linger");
  };
  EXPECT_GT(lingers("--preempt on", " graph sync launch sync launch sync"), 0);
  EXPECT_EQ(lingers("--preempt on", " graph sync sleep=2"), 0);
  EXPECT_EQ(lingers("--preempt off", " graph sync launch sync launch sync"), 0);
}

TEST_F(PreemptionTest, InterruptibleCopiesAreNeitherCutNorGated) {
  StartTimed();
  StartCommand("small", std::string("--class realtime") + kIdle);
  Switch(fakes::kTrace, true);
  EXPECT_TRUE(Run("gpuworker --class bulk -- scripted proc open sleep=300 copy=40").exit.ok());
  EXPECT_THAT(Trace(), Not(Contains("wait")));
  EXPECT_LE(Trace().size(), 2U);
}

TEST_F(PreemptionTest, IsolatedPreemptsWithNoMps) {
  StartTimed("--policy isolated");
  StartWorker("train", kBulk);
  StartWorker("camera", kRealtime);
  EXPECT_TRUE(Has(StatusOf("train").job_pid(), 5));
  EXPECT_TRUE(Has(StatusOf("camera").job_pid(), 50'000));
  EXPECT_EQ(MpsServer(), 0);
}

TEST_F(PreemptionTest, AWorkerThatWaitsForBulkIsToldToPreemptAndAutoRemembersThat) {
  StartTimed("--policy auto");
  Switch(fakes::kBlocksRunOn, true);
  StartCommand("train", "--class bulk -- scripted proc open length=20 say=ready repeat=1");
  Program& wide = StartWorker(
      "wide",
      "--class realtime --workload wide --iterations 1 --period 10ms --preempt off --gate off");
  ASSERT_TRUE(Eventually([&] {
    return Run("gpuctl report --worker wide").out.find("--preempt on would cut") !=
           std::string::npos;
  }));
  wide.Stop();
  StartCommand("wide", std::string("--class realtime") + kIdle);
  EXPECT_EQ(GrantOf("wide").choice(), v1::REMEMBERED_LARGE);
}

}  // namespace
}  // namespace gpulane::testing
