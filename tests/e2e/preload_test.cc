// The preload library against the fake driver, by every route and every way of launching.

#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class PreloadTest : public FakeGpus {
 protected:
  static constexpr const char* kHolder =
      "--class realtime -- scripted proc open say=ready await=never";

  PreloadTest() {
    Switch(fakes::kTrace, true);
    StartCoordinator("--device 0 --gate-lease 1s --bulk-min-share 0");
  }

  // The trace's lines that begin so.
  std::vector<std::string> Lines(const std::string& start) const {
    std::vector<std::string> lines = Trace();
    std::erase_if(lines, [&](const std::string& line) { return !line.starts_with(start); });
    return lines;
  }
};

class RouteTest : public PreloadTest, public ::testing::WithParamInterface<std::string> {
 protected:
  static std::string Scripted() {
    return (GetParam().starts_with("linked") ? "scripted-linked " : "scripted ") + GetParam();
  }
};

INSTANTIATE_TEST_SUITE_P(Each, RouteTest,
                         ::testing::Values("linked", "dlsym", "proc", "linked-ptsz", "dlsym-ptsz",
                                           "proc-ptsz"));

TEST_P(RouteTest, EveryKindOfBulkLaunchIsCountedConfinedAndGatedAndCaptureIsIntact) {
  StartCommand("holder", kHolder);
  const Output output = Run("gpuworker --class bulk --name job -- " + Scripted() +
                            " open sms launch extended cooperative graph");
  ASSERT_TRUE(output.exit.ok()) << output.err;
  EXPECT_EQ(output.out, "sms 124\n");
  EXPECT_EQ(ReportOf("job").launches(), 5U);
  EXPECT_EQ(Lines("wait").size(), 5U);
  EXPECT_THAT(Lines("graph"), ElementsAre("graph of 2"));
  EXPECT_THAT(Lines("k"), AllOf(::testing::SizeIs(6), Each("k 124 0")));
}

TEST_P(RouteTest, RealtimeHoldsTheGateUntilItsWorkEndsThoughItNeverWaitsForIt) {
  Program& bulk = StartCommand(
      "train",
      "--class bulk -- scripted proc open label=b say=ready await=go launch say=launched sync");
  Program& realtime = StartCommand(
      "job", "--class realtime --gate on -- " + Scripted() +
                 " open say=ready await=begin label=r length=1500 launch say=launched await=never");
  Settled(2);
  Switch("begin", true);
  ASSERT_TRUE(Eventually([&] { return realtime.Said("launched"); }));
  Switch("go", true);
  EXPECT_TRUE(bulk.Finish().exit.ok());
  std::vector<std::string> kernels = Trace();
  std::erase(kernels, "wait");
  EXPECT_THAT(kernels, ElementsAre("r 132 0", "b 124 0"));
  ASSERT_TRUE(Eventually([&] { return ReportOf("job").jobs() == 1; }));
  const v1::WorkerReport report = ReportOf("job");
  EXPECT_EQ(report.unit(), v1::BURST);
  EXPECT_EQ(report.queue_delay().count(), 1U);
  EXPECT_GE(report.latency().max_us(), 1'500'000);
}

TEST_P(RouteTest, AnAnchorLastsAsLongAsEachGraphAndIsNotCounted) {
  const Output output = Run("gpuworker --class realtime --name job --anchor 6 -- " + Scripted() +
                            " open launch sync length=50 label=g graph sync label=h graph sync");
  ASSERT_TRUE(output.exit.ok()) << output.err;
  EXPECT_EQ(ReportOf("job").launches(), 5U);
  EXPECT_THAT(Lines("graph"), ElementsAre("graph of 2", "graph of 2"));
  std::string order;
  for (const std::string& line : Trace())
    order += line.starts_with("graph") ? "" : line.substr(0, 1);
  EXPECT_EQ(order, "kgggahhha");
  EXPECT_THAT(Lines("anchor"), Each("anchor 6 -5"));
}

TEST_F(PreloadTest, WithoutMpsOrTheFlagThereIsNoAnchor) {
  EXPECT_TRUE(Run("gpuworker --class realtime -- scripted proc open graph sync").exit.ok());
  ASSERT_TRUE(Run("gpuctl policy set isolated").exit.ok());
  EXPECT_TRUE(
      Run("gpuworker --class realtime --anchor 8 -- scripted proc open graph sync").exit.ok());
  EXPECT_EQ(Lines("graph").size(), 2U);
  EXPECT_THAT(Lines("anchor"), ElementsAre());
}

TEST_F(PreloadTest, AnAnchorOnEverySmIsLeftOutAndTheUserIsTold) {
  const Output output =
      Run("gpuworker --class realtime --limit 8sm --anchor 8 -- scripted proc open graph sync");
  ASSERT_TRUE(output.exit.ok()) << output.err;
  EXPECT_THAT(output.err, AllOf(HasSubstr("without --anchor"), HasSubstr("its 8 SMs")));
  EXPECT_THAT(Lines("anchor"), ElementsAre());
}

TEST_F(PreloadTest, AnAnchorComesBackAfterAResetAndEndsBeforeItsProcess) {
  const Output output =
      Run("gpuworker --class realtime --anchor 4 -- scripted proc open length=50 graph reset open "
          "graph _exit=0");
  ASSERT_TRUE(output.exit.ok()) << output.err;
  EXPECT_EQ(Lines("anchor").size(), 2U);
}

TEST_F(PreloadTest, ACaptureOnAThreadsOwnStreamIsIntact) {
  const Output output =
      Run("gpuworker --class realtime --name job -- scripted proc open graph=per-thread");
  ASSERT_TRUE(output.exit.ok()) << output.err;
  EXPECT_EQ(ReportOf("job").launches(), 2U);
  EXPECT_THAT(Lines("graph"), ElementsAre("graph of 2"));
}

TEST_F(PreloadTest, APoolKeepsTheOrderOfDefaultAndBlockingStreams) {
  const Output output =
      Run("gpuworker --class bulk -- scripted proc-ptsz open stream=0 label=1 length=120 launch "
          "legacy label=2 "
          "length=90 launch default label=3 length=60 launch legacy label=4 length=30 launch "
          "stream=0 label=5 length=0 launch");
  ASSERT_TRUE(output.exit.ok()) << output.err;
  EXPECT_THAT(Trace(), ElementsAre("1 124 0", "2 124 0", "3 124 0", "4 124 0", "5 124 0"));
}

TEST_F(PreloadTest, ThePoolComesBackAfterAReset) {
  EXPECT_TRUE(
      Run("gpuworker --class bulk -- scripted proc open launch reset open launch").exit.ok());
  EXPECT_THAT(Trace(), ElementsAre("k 124 0", "k 124 0"));
}

TEST_F(PreloadTest, ARealtimeProgramsStreamsAreRaisedAndKeepTheirOrder) {
  Run("gpuworker --class realtime -- scripted dlsym open stream=0 launch sync stream=-1 launch "
      "sync");
  EXPECT_THAT(Trace(), ElementsAre("k 132 -4", "k 132 -5"));
}

TEST_F(PreloadTest, BulkCopiesAreCutOnlyWhileTheyAreGated) {
  const std::string copy = "gpuworker --class bulk -- scripted proc open copy=17";
  EXPECT_EQ(Run(copy).out, "copied\n");
  StartCommand("holder", kHolder);
  EXPECT_EQ(Run(copy).out, "copied\n");
  EXPECT_THAT(Trace(), ElementsAre("copy 17825792", "wait", "copy 8388608", "wait", "copy 8388608",
                                   "wait", "copy 1048576"));
}

TEST_F(PreloadTest, EachWaitForTheWorkEndsABurstAndReportsSaySo) {
  const Output output =
      Run("gpuworker --class realtime --name job --verbose -- scripted proc open launch sync "
          "launch sync "
          "launch sync");
  EXPECT_EQ(ReportOf("job").jobs(), 3U);
  EXPECT_THAT(output.err, AllOf(HasSubstr("burst latency"), HasSubstr("3 launches")));
}

TEST_F(PreloadTest, ABurstThatIsNotWaitedForEndsThoughTheOneBeforeWas) {
  StartCommand("job",
               "--class realtime -- scripted proc open launch sync launch say=ready sleep=60000");
  EXPECT_TRUE(Eventually([&] { return ReportOf("job").jobs() == 2; }));
}

TEST_F(PreloadTest, ABurstThatIsNotWaitedForEndsAfterASteadyLoop) {
  std::string loop;
  for (int burst = 0; burst < 300; ++burst) loop += "launch sync sleep=1 ";
  StartCommand("job",
               "--class realtime -- scripted proc open " + loop + "launch say=ready sleep=60000");
  EXPECT_TRUE(Eventually([&] { return ReportOf("job").jobs() == 301; }));
}

TEST_F(PreloadTest, AfterALaunchHasMetAFaultTheNextOnesAreNotTakenForWork) {
  Program& worker = StartCommand("job",
                                 "--class bulk --mps off -- scripted proc open launch sync "
                                 "say=ready await=go attempt attempt attempt");
  Switch(fakes::kFaultOutsideMps + Uuid(0), true);
  Switch("go", true);
  EXPECT_EQ(worker.Finish().out, "ready\nfailed\nfailed\nfailed\n");
  EXPECT_EQ(ReportOf("job").launches(), 2U);
}

TEST_F(PreloadTest, ALaunchInAContextThatWasReleasedAtExitIsNotTakenForWork) {
  const Output output =
      Run("gpuworker --class bulk --mps off --name job -- scripted proc "
          "release-and-attempt-at-exit open launch sync");
  EXPECT_EQ(output.out, "failed\n");
  EXPECT_EQ(ReportOf("job").launches(), 1U);
}

TEST_F(PreloadTest, AForkedChildDiesAsUsualAndItsParentGoesOn) {
  const Output output =
      Run("gpuworker --class bulk --name job -- scripted proc fork open launch fork launch sync");
  EXPECT_EQ(output.out, "child 15\nchild 15\n");
  EXPECT_EQ(ReportOf("job").launches(), 2U);
}

TEST_F(PreloadTest, AnotherInterposerWorksOnEitherSideAndKeepsItsOwnNext) {
  const std::string ours = BuiltProgram("../lib/libgpulane-preload.so");
  for (const std::string& order : {ours + ":libneighbour.so", "libneighbour.so:" + ours}) {
    const Output output = Run("gpuworker --class bulk --name job -- env LD_PRELOAD=" + order +
                              " scripted-linked linked open cooperative sleep=0 repeat=0");
    EXPECT_THAT(output.out, AllOf(HasSubstr("the neighbour saw a launch"), HasSubstr("/libc.so")))
        << order;
    EXPECT_EQ(ReportOf("job").launches(), 1U) << order;
  }
}

TEST_F(PreloadTest, OutsideAWorkerItChangesNothing) {
  environment_["LD_PRELOAD"] = BuiltProgram("../lib/libgpulane-preload.so");
  EXPECT_EQ(Run(FAKES_DIRECTORY "/scripted proc open sms launch sync").out, "sms 132\n");
  EXPECT_THAT(Trace(), ElementsAre("k 132 0"));
}

}  // namespace
}  // namespace gpulane::testing
