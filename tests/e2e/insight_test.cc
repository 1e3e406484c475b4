// The blame for slow jobs, the auto policy, traces, pages and top, on a running node.

#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

class InsightTest : public FakeGpus {
 protected:
  // Waits for the worker's slowest job to have taken at least this long.
  v1::SlowJob SlowestOf(const std::string& name, double least_us) {
    v1::WorkerReport report;
    EXPECT_TRUE(
        Eventually([&] { return (report = ReportOf(name)).latency().max_us() >= least_us; }));
    return report.slowest().empty() ? v1::SlowJob() : report.slowest(0);
  }

  Output Python(const std::string& script, const std::vector<std::string>& arguments) {
    Launch launch{.arguments = {"/usr/bin/env", "python3", TESTS_DIRECTORY "/programs/" + script},
                  .environment = environment_};
    launch.arguments.insert(launch.arguments.end(), arguments.begin(), arguments.end());
    return RunProgram(launch, "", 120 * kSecond).value();
  }
};

TEST_F(InsightTest, AStalledHostIsBlamedAndTheBulkBesideItIsNot) {
  StartCoordinator("--device 0");
  StartWorker("train", kBulk);
  StartWorker("camera", "--class realtime --iterations 4 --period 50ms");
  const pid_t job = StatusOf("camera").job_pid();
  kill(job, SIGSTOP);
  usleep(1'500'000);
  kill(job, SIGCONT);
  // A job that was in flight was observed late, or did not run, since the fake GPU stopped too.
  SlowestOf("camera", 1e6);
  EXPECT_TRUE(Eventually([&] {
    return std::ranges::count(ReportOf("camera").slowest(), v1::SlowJob::HOST_LATE,
                              &v1::SlowJob::cause) >= 2;
  }));
  EXPECT_THAT(Run("gpuctl report").out, HasSubstr("the host submitted it late"));
}

TEST_F(InsightTest, ALongBulkKernelIsBlamedByItsWorkersName) {
  Switch(fakes::kBlocksRunOn, true);
  StartCoordinator("--device 0 --policy priority");
  StartCommand("idle", "--class bulk -- scripted proc open launch sync say=ready sleep=60000");
  StartWorker("camera", "--class realtime --iterations 4 --period 100ms");
  StartCommand("train",
               "--class bulk -- scripted proc open length=1500 launch sync say=ready sleep=60000");
  const v1::SlowJob slow = SlowestOf("camera", 1e6);
  EXPECT_EQ(slow.cause(), v1::SlowJob::WAITING);
  EXPECT_NEAR(slow.host_late_us() + slow.waiting_us() + slow.running_us() + slow.observing_us(),
              slow.latency_us(), 0.01);
  EXPECT_TRUE(Eventually([&] { return SlowestOf("camera", 0).on_device() == "train"; }));
}

TEST_F(InsightTest, BulkIsNotBlamedForABurstThatIsLongByItself) {
  StartCoordinator("--device 0");
  StartWorker("train", kBulk);
  StartCommand(
      "server",
      "--class realtime --gate off -- scripted proc open length=1500 launch sync say=ready "
      "sleep=60000");
  SlowestOf("server", 1e6);
  // By then the coordinator has both workers' accounts of that time.
  ASSERT_TRUE(MakesProgress("train") && MakesProgress("train") && MakesProgress("train"));
  EXPECT_EQ(SlowestOf("server", 1e6).on_device(), "");
  EXPECT_EQ(ReportOf("server").delay_cause(), "");
}

TEST_F(InsightTest, AutoLendsOutAQuietWorkersSmsTakesThemBackAndSaysWhy) {
  StartCoordinator("--device 0 --policy auto");
  StartWorker("train", kBulk);
  StartWorker("camera", kRealtime + std::string("--deadline 5s --active 1s --quiet 3s"));
  EXPECT_TRUE(Eventually([&] { return StatusOf("train").measured().sms() == 130; }));
  EXPECT_TRUE(Eventually([&] { return StatusOf("train").measured().sms() < 130; }));
  EXPECT_TRUE(Eventually([&] { return Events(v1::Event::DECISION).size() >= 2; }));
  EXPECT_THAT(Events(v1::Event::DECISION),
              AllOf(Contains(HasSubstr("has had no job")), Contains(HasSubstr("has jobs again"))));
  EXPECT_THAT(Run("gpuctl report --format html").out,
              AllOf(HasSubstr("Latency over time"), HasSubstr("lends out its SMs")));
}

TEST_F(InsightTest, ATraceOfARunningNodeIsReadBackByAnotherParser) {
  StartCoordinator("--device 0 --policy gate");
  StartWorker("a\"b", kBulk + std::string("--streams 2"));
  StartWorker("camera", "--class realtime --iterations 4 --period 20ms --gate on");
  Settled(2);
  const std::string file = directory_ / "trace.json";
  const Output output = Run("gpuctl trace --duration 1s --output " + file);
  ASSERT_TRUE(output.exit.ok()) << output.err;
  const Output read = Python("read_trace.py", {file});
  EXPECT_THAT(read.out, AllOf(HasSubstr("a\"b: stream 1: run"), HasSubstr("a\"b: stream 2: run"),
                              HasSubstr("camera: stream 1: run"), HasSubstr("camera: gate: hold"),
                              HasSubstr("camera: jobs, from due to observed: job")))
      << read.err;
  EXPECT_THAT(Run("gpuctl trace --output - --duration 2m").err, HasSubstr("at most 60s"));
}

TEST_F(InsightTest, TopFollowsItsTerminalsSizeAndLeavesItAsItWas) {
  StartCoordinator("--device 0");
  StartWorker("camera", kRealtime);
  EXPECT_THAT(Run("gpuctl top").out, AllOf(HasSubstr("keeps 8 SMs"), Not(HasSubstr("\x1b"))));
  const Output output = Python("drive_top.py", {BuiltProgram("gpuctl")});
  EXPECT_TRUE(output.exit.ok()) << output.out << output.err;
}

}  // namespace
}  // namespace gpulane::testing
