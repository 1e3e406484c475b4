// Scenarios, saved results and tune.

#include "client/scenario/scenario_file.h"
#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

class TuningTest : public FakeGpus {
 protected:
  static constexpr const char* kPair = R"(duration = 600ms
[[realtime]]
iterations = 4
period = 4ms
queue = 256
warmup = 0s
[[bulk]]
workload = fma
blocks = 8
iterations = 100
warmup = 0s
)";
  // It prints a line for each step until it is stopped.
  static constexpr const char* kTrainer = R"([[bulk]]
command = ["sh", "-c", "while sleep 0.02; do echo step; done"]
progress = step
warmup = 0s
)";

  std::string Path(const std::string& name) const { return directory_ / name; }
  std::string Saved(const std::string& content) {
    Switch("s.toml", true, content);
    return Path("s.toml");
  }
};

TEST_F(TuningTest, EveryShippedScenarioIsSoundAndIsListed) {
  const std::string listed = Run("gpuctl evaluate --list").out;
  ASSERT_THAT(ShippedScenarios(), Contains("small-gemm"));
  for (const std::string& name : ShippedScenarios()) {
    EXPECT_THAT(listed, HasSubstr(name));
    const absl::Status status = CheckScenario(LoadScenario(name).value());
    EXPECT_TRUE(status.ok()) << status;
  }
  EXPECT_THAT(Run("gpuctl evaluate smal-gem").err, HasSubstr("the nearest scenario is small-gemm"));
}

TEST_F(TuningTest, AWorkersOptionIsCheckedWithItsLineBeforeAnythingRuns) {
  EXPECT_THAT(
      Run("gpuctl evaluate " + Saved("[[bulk]]\n[[realtime]]\ncommand = true\nredy = a")).err,
      HasSubstr("the nearest is \"ready\""));
  for (const char* content :
       {"[[bulk]]\n[[realtime]]\nseed = 1\nperiod = 5", "[[bulk]]\n[[realtime]]\n\nperod = 5ms",
        "[[bulk]]\n[[realtime]]\n[sweep]\nreserve = 2sm, 0.7"}) {
    const Output output = Run("gpuctl evaluate " + Saved(content));
    EXPECT_EQ(output.exit.code, 2);
    EXPECT_THAT(output.err, AllOf(HasSubstr("s.toml, line 4"), Not(HasSubstr("private"))));
  }
}

TEST_F(TuningTest, ASweepIsInterleavedSavedShownAndCompared) {
  const Output output = Run(fmt::format(
      "gpuctl evaluate {} --device 0 --policies pool --repeats 2 --save {} --require p99<1ns",
      Saved(kPair + std::string("[sweep]\nreserve = 2sm, 8sm")), Path("a.json")));
  EXPECT_EQ(output.exit.code, 3);
  EXPECT_THAT(output.err, AllOf(HasSubstr("3/8 both under pool reserve=2sm"),
                                HasSubstr("7/8 both under pool reserve=8sm"),
                                HasSubstr("p99<1ns is not met under pool (reserve=2sm)")));
  EXPECT_THAT(output.out, AllOf(HasSubstr("driver 580.0"), HasSubstr("1,410 MHz"),
                                HasSubstr("power cap"), HasSubstr("kept_95%")));

  const Output shown = Run("gpuctl show --require bulk_kept>0% " + Path("a.json"));
  EXPECT_TRUE(shown.exit.ok()) << shown.err;
  EXPECT_EQ(shown.out, output.out);
  EXPECT_THAT(Run("gpuctl show --format html " + Path("a.json")).out,
              AllOf(HasSubstr("The tail"), HasSubstr("over time")));
  EXPECT_THAT(Run("gpuctl compare", {Path("a.json"), Path("a.json")}).out,
              HasSubstr("within noise"));

  Switch("b.json", true, R"({"format_version": 2, "results": 1})");
  EXPECT_THAT(Run("gpuctl show " + Path("b.json")).err,
              AllOf(HasSubstr("b.json"), HasSubstr("upgrade")));
  EXPECT_THAT(Run("gpuctl show " + Path("s.toml")).err, HasSubstr("not a whole result"));
}

TEST_F(TuningTest, AServerIsAwaitedWarmedAndLoadedAndItsOwnMetricCounts) {
  Switch("server", true, "#!/bin/sh\nrm -f warm; sleep 0.3; touch up; exec sleep 100\n");
  std::filesystem::permissions(Path("server"), std::filesystem::perms::owner_all);
  const auto evaluation =
      Ask<v1::Evaluation>("evaluate --device host --policies gate " + Saved(R"([[realtime]]
name = server
command = ./server
ready = rm up
warmup-command = touch warm
warmup = 0s
load = ["sh", "-c", "test -e warm && sleep 0.5 && printf 'p99: 1.5'"]
p99 = 'p99: ([0-9.]+)'
unit = ms
)" + std::string(kTrainer)));
  ASSERT_EQ(evaluation.results_size(), 1);
  EXPECT_EQ(evaluation.results(0).p99_us(), 1500);
  EXPECT_GT(evaluation.results(0).bulk_kept(), 0);
  EXPECT_THAT(evaluation.own_metrics(), ::testing::ElementsAre("server", "bulk-1"));
  EXPECT_TRUE(Eventually([&] { return Survivors().empty(); }));
}

TEST_F(TuningTest, AProgramThatLetsItDownIsNamedWithWhatItSaid) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"command = ['sh', '-c', 'echo no model; exit 4']", "no model"},
      {"command = sleep 100\nready = false\ntimeout = 300ms", "ready command has not succeeded"},
      {"command = sleep 100\nready = no-such-program", "no-such-program"},
      {"command = sleep 100\nwarmup = 0s\nload = ['sh', '-c', 'echo refused; exit 1']",
       "load has failed: refused"},
      {"command = sleep 100\nwarmup = 0s\nload = true\np99 = 'p99 (.*)'",
       "nothing that it printed"}};
  for (const auto& [settings, error] : cases) {
    const Output output = Run("gpuctl evaluate --device host " +
                              Saved("[[realtime]]\n" + settings + "\n" + kTrainer));
    EXPECT_EQ(output.exit.code, 1);
    EXPECT_THAT(output.err, HasSubstr(error));
    EXPECT_TRUE(Eventually([&] { return Survivors().empty(); }));
  }
}

TEST_F(TuningTest, AWholeLoadEndsWithTheEvaluationHoweverThatEnds) {
  const std::string file = Saved(R"([[realtime]]
command = sleep 100
warmup = 0s
load = ["sh", "-c", "trap '' TERM; touch loaded; sleep 100 | cat"]
)" + std::string(kTrainer));
  for (const int signal : {SIGINT, SIGKILL}) {
    Program& evaluation = Start("gpuctl evaluate --device host " + file);
    ASSERT_TRUE(Eventually([&] { return std::filesystem::remove(Path("loaded")); }));
    evaluation.Stop(signal);
    EXPECT_TRUE(Eventually([&] { return Survivors().empty(); }));
  }
}

TEST_F(TuningTest, TuneWritesAConfigThatTheCoordinatorLoads) {
  const auto tuning = Ask<v1::Tuning>(fmt::format(
      "tune {} --device 0 --policies pool --p99 1m --output {}", Saved(kPair), Path("tuned.toml")));
  EXPECT_TRUE(tuning.met());
  EXPECT_EQ(tuning.trials().results_size(), 2);
  StartCoordinator("--device 0 --config " + Path("tuned.toml"));
  StartWorker("camera", kRealtime);
  EXPECT_EQ(Status().policy(), "pool");
  EXPECT_EQ(StatusOf("camera").granted().reserved_sms(), 2U);
}

TEST_F(TuningTest, TuneLeavesFilesAloneIfItFailsOrTheyHoldMore) {
  Switch("own.toml", true, "retention = 7d\n");
  const std::string tune = "gpuctl tune --device 0 --p99 1ns " + Saved(kPair) + " --output ";
  EXPECT_THAT(Run(tune + Path("own.toml")).err, HasSubstr("holds more"));
  EXPECT_THAT(Run(tune + Path("a") + " --save " + Path("s.toml")).err,
              HasSubstr("not a saved result"));
  EXPECT_THAT(Run(tune + Path("no/such.toml")).err, HasSubstr("cannot write"));
  const Output output = Run(tune + Path("new.toml"));
  EXPECT_EQ(output.exit.code, 3);
  EXPECT_THAT(output.out, AllOf(HasSubstr("The nearest was"), HasSubstr("to itself")));
  EXPECT_FALSE(std::filesystem::exists(Path("new.toml")));
}

}  // namespace
}  // namespace gpulane::testing
