// Requests and objectives, on the host device.

#include "common/os/files.h"
#include "tests/support/loopback.h"
#include "tests/support/sandbox.h"

namespace gpulane::testing {
namespace {

class ObjectivesTest : public Sandbox {
 protected:
  using State = v1::ObjectiveReport;

  ObjectivesTest() {
    // It must not be used.
    environment_["http_proxy"] = "http://" + FreeLoopbackAddress();
    environment_["PYTHONPATH"] = BuiltProgram("../lib/python");
  }

  void SetMode(const std::string& mode) { ASSERT_TRUE(WriteFile(directory_ / "mode", mode).ok()); }
  Program& Serve(const std::string& mode, const std::string& options) {
    SetMode(mode);
    return Start(
        fmt::format("gpuworker --class realtime --name server --latency-from {}/metrics {} -- "
                    "python3 -B {} {} {}",
                    address_, options, TESTS_DIRECTORY "/programs/metrics_server.py",
                    Split(address_, ":")[1], (directory_ / "mode").string()));
  }
  v1::ObjectiveReport Recent(int position = 0) {
    const v1::WorkerStatus server = StatusOf("server");
    return position < server.objectives_size() ? server.objectives(position)
                                               : v1::ObjectiveReport();
  }
  [[nodiscard]] bool ComesToSay(const std::string& words) {
    return Eventually([&] { return Recent().explanation().find(words) != std::string::npos; });
  }

  const std::string address_ = FreeLoopbackAddress();
  Program& coordinator_ = StartCoordinator("--device host");
};

TEST_F(ObjectivesTest, AServersHistogramDecidesWhatItsEdgesCan) {
  Program& server = Serve("slow", "--slo p99<25ms --slo request_seconds:p50<5ms --slo p95<50ms");
  ASSERT_TRUE(Eventually([&] { return Recent().count() >= 1000; }));
  const v1::WorkerReport report = ReportOf("server");
  EXPECT_EQ(report.requests().count(), report.objectives(0).count());
  EXPECT_NEAR(report.requests().p99_at_most_us(), 100'000, 500);
  EXPECT_EQ(report.objectives(0).state(), State::MISSED);
  EXPECT_DOUBLE_EQ(report.objectives(0).over_share(), 0.1);
  EXPECT_EQ(report.objectives(1).state(), State::MET);
  EXPECT_EQ(report.objectives(2).state(), State::UNKNOWN);
  EXPECT_THAT(report.objectives(2).explanation(), HasSubstr("an edge at 50.0 ms"));
  for (const char* command : {"status", "report", "report --format html", "report --format csv"})
    EXPECT_THAT(Run(std::string("gpuctl ") + command).out,
                AllOf(HasSubstr("25ms"), HasSubstr("MISSED")))
        << command;
  EXPECT_EQ(Run("gpuctl report --require p99<25ms").exit.code, 3);
  EXPECT_EQ(Run("gpuctl report --require p50<5ms --require p99<100ms").exit.code, 0);
  EXPECT_EQ(Run("gpuctl report --require request_seconds:p50<5ms").exit.code, 0);
  EXPECT_THAT(server.Stop().err, HasSubstr("p99<25ms is MISSED"));
}

TEST_F(ObjectivesTest, ItOutlastsEveryWayInWhichAServerFails) {
  Program& server = Serve("several", "--slo p99<25ms");
  EXPECT_TRUE(ComesToSay("--latency-metric: request_seconds, token_seconds"));
  for (const auto& [mode, words] : {std::pair("nonsense", "text format"),
                                    {"redirect", "redirect"},
                                    {"huge", "16 MiB"},
                                    {"hang", "did not answer"}}) {
    SetMode(mode);
    EXPECT_TRUE(ComesToSay(words)) << Recent().explanation();
    EXPECT_EQ(Recent().state(), State::UNKNOWN);
  }
  SetMode("fast");
  EXPECT_TRUE(Eventually([&] { return Recent().state() == State::MET; }));
  EXPECT_THAT(server.Stop().out, Not(HasSubstr("elsewhere")));
}

TEST_F(ObjectivesTest, AMissThatBulkHasNoPartInIsSaidToBeTheServersOwn) {
  StartWorker("train", "--class bulk");
  Serve("slow", "--slo p99<25ms");
  ASSERT_TRUE(ComesToSay("sharing is not the cause"));
  EXPECT_EQ(Recent().cause(), State::NOT_SHARING);
  EXPECT_NEAR(Recent().own_share(), 0.1, 1e-9);
  EXPECT_TRUE(MakesProgress("train"));
  EXPECT_GT(StatusOf("train").time_share(), 0);
}

TEST_F(ObjectivesTest, ByDefaultItLoosensWhileAllIsWellAndRestoresProtectionWhenItCannotSee) {
  StartWorker("train", "--class bulk");
  Serve("fast", "--slo p99<5s --latency-metric request_seconds");
  ASSERT_TRUE(Eventually([&] { return !Events(v1::Event::DECISION).empty(); }));
  EXPECT_THAT(Events(v1::Event::DECISION)[0],
              HasSubstr("loosens, as its objectives have had room"));
  EXPECT_EQ(StatusOf("server").granted().reserved_sms(), 0U);
  SetMode("nonsense");
  EXPECT_TRUE(Eventually([&] { return StatusOf("server").granted().reserved_sms() > 0; }));
  EXPECT_THAT(Events(v1::Event::DECISION), Contains(HasSubstr("its requests cannot be seen")));
  EXPECT_EQ(ReportOf("server").objectives(0).state(), State::UNKNOWN);
  EXPECT_EQ(Run("gpuctl report --require p99<1s").exit.code, 3);
}

TEST_F(ObjectivesTest, TheMiddlewareAndTheLibraryRecordRequestsInPlaceOfJobs) {
  const Output output =
      Run("gpuworker --class realtime --name server --slo p99<10s -- python3 -B -c", {R"(
import asyncio, gpulane
async def app(scope, receive, send):
    await send({"type": "http.response.body"})
async def ignore(message): pass
gpulane.Job(gpulane.HOST).wait()
served = gpulane.LatencyMiddleware(app)
for path in ["/health"] * 5 + ["/predict"] * 96:
    asyncio.run(served({"type": "http", "path": path}, None, ignore))
for _ in range(4):
    gpulane.record_request(20_000_000_000)
)"});
  ASSERT_TRUE(output.exit.ok()) << output.err;
  const v1::WorkerReport report = ReportOf("server");
  EXPECT_EQ(report.jobs(), 1U);
  EXPECT_EQ(report.requests().count(), 100U);
  EXPECT_EQ(report.requests().max_us(), 20e6);
  EXPECT_EQ(report.objectives(0).count(), 100U);
  EXPECT_DOUBLE_EQ(report.objectives(0).over_share(), 0.04);

  coordinator_.Stop();
  StartCoordinator("--device host");
  EXPECT_EQ(ReportOf("server").objectives(0).state(), State::MISSED);
}

TEST_F(ObjectivesTest, WithNoSourceItGoesByJobsAndWithNoJobsItIsRefused) {
  ASSERT_TRUE(Run("gpuworker --class realtime --name camera --warmup 0s --queue 256 --jobs 200 "
                  "--slo p99<100s --slo max<1ns")
                  .exit.ok());
  EXPECT_EQ(ReportOf("camera").objectives(0).state(), State::MET);
  EXPECT_EQ(ReportOf("camera").objectives(1).over(), 200U);
  EXPECT_FALSE(ReportOf("camera").has_requests());

  const Output refused = Run("gpuworker --class realtime --slo p99<25ms -- true");
  EXPECT_EQ(refused.exit.code, 1);
  EXPECT_THAT(refused.err, AllOf(HasSubstr("--slo is refused"), HasSubstr("--latency-from")));
}

TEST_F(ObjectivesTest, MistakesAreRefusedWithTheRemedy) {
  for (const auto& [flags, remedy] : {std::pair("--slo p99", "p99<200us"),
                                      {"--slo p99>1ms", "upper bound"},
                                      {"--slo p99_ratio<2", "run alone"},
                                      {"--slo missed<1%", "--deadline"},
                                      {"--slo t{a=1}:p99<1s", "labels"},
                                      {"--latency-from 8000", "HTTP URL"},
                                      {"--slo ttft:p99<1s", "--latency-from"},
                                      {"--latency-metric x", "--latency-from"},
                                      {"--latency-from file:///dev/null", "HTTP URL"}}) {
    const Output output = Run(fmt::format("gpuworker --class realtime --check {} -- true", flags));
    EXPECT_EQ(output.exit.code, 2) << flags;
    EXPECT_THAT(output.err, HasSubstr(remedy));
  }
}

}  // namespace
}  // namespace gpulane::testing
