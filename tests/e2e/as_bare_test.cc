// A program gets the same answers from the driver under gpuworker as it does bare.

#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class AsBareTest : public FakeGpus {
 protected:
  AsBareTest() { StartCoordinator("--device 0"); }

  // Returns what it prints. The trace then has what it did as bulk with this limit.
  std::string Compare(const std::string& command, const std::string& limit = "124sm") {
    const Output bare = Run(FAKES_DIRECTORY "/" + command);
    EXPECT_TRUE(bare.exit.ok()) << bare.err;
    for (const std::string& kind : {std::string("realtime"), "bulk --limit " + limit}) {
      Switch(fakes::kTrace, true);
      const Output output = Run(
          fmt::format("gpuworker --name job --require-protection --class {} -- {}", kind, command));
      EXPECT_TRUE(output.exit.ok()) << output.err;
      EXPECT_EQ(output.out, bare.out) << kind;
    }
    return bare.out;
  }
};

TEST_F(AsBareTest, ThePrimaryContextLivesFromARetainUntilAResetOrTheLastRelease) {
  EXPECT_EQ(Compare("asking life"), "0 1 0 0 1 0 0 709 709 0 0 1 0 1 0 0 201 0 ");
  EXPECT_THAT(Trace(), ElementsAre("k 124 0", "k 124 0"));
}

TEST_F(AsBareTest, AnotherThreadGoesOnInThePoolAfterAReset) {
  EXPECT_EQ(Compare("asking threads"), "0 1 0 ");
  EXPECT_THAT(Trace(), ElementsAre("k 124 0", "k 124 0"));
}

TEST_F(AsBareTest, NoQueryShowsThePoolOrARaisedPriority) {
  EXPECT_EQ(Compare("asking queries"), "1 1 0 -1 1 1 0 0 1 1 0 0 1 ");
}

TEST_F(AsBareTest, AGreenContextOfItsOwnIsWaitedForAndIsPartOfThePool) {
  EXPECT_EQ(Compare("asking green", "30%"), "0 800 0 0 ");
  EXPECT_EQ(Trace().back(), "k 24 0");
}

TEST_F(AsBareTest, NodesThatNameThePrimaryContextRunInThePool) {
  EXPECT_EQ(Compare("asking graph"), "1 1 1 0 ");
  EXPECT_THAT(Trace(), AllOf(::testing::SizeIs(3), Each("node on 124")));
}

TEST_F(AsBareTest, EveryFormOfDlsymFindsWhatItWouldAndEachLaunchIsSeen) {
  EXPECT_THAT(Compare("looking-up"),
              ::testing::StartsWith("0000 0000 0000 0000 \n0000 0000 0000 0000 \n1100 1100"));
  EXPECT_EQ(ReportOf("job").launches(), 6U);
}

TEST_F(AsBareTest, ItsMemoryLimitIsTheTotalThatItSeesUnderAnyPolicy) {
  EXPECT_EQ(Compare("asking totals"), "1 81920 81920 ");
  for (const std::string policy : {"protect", "isolated"}) {
    Run("gpuctl policy set " + policy);
    for (const std::string kind : {"bulk", "realtime"})
      EXPECT_EQ(Run("gpuworker --memory 8G --class " + kind + " -- asking totals").out,
                "1 8192 8192 ");
  }
}

TEST_F(AsBareTest, OutsideMpsThePreloadLibraryKeepsTheLimit) {
  EXPECT_EQ(Run("gpuworker --class bulk --mps off --memory 1000M -- asking use").out,
            "200 refused 500 100 100 500 ");
}

TEST_F(AsBareTest, ReservedMemoryIsKeptFromEveryWayOfTakingItAndHostMemoryIsNot) {
  EXPECT_EQ(Compare("asking memory"), "");
  StartCommand("server", "--class realtime --memory 8G -- scripted proc say=ready await=never");
  Switch(fakes::kFreeMemory, true, std::to_string(8192 + 48));
  EXPECT_EQ(Run("gpuworker --class bulk -- asking memory").out,
            "plain pitched async array 3d mipmapped virtual pool graph managed ");
}

TEST_F(AsBareTest, TakingMemoryDuringACaptureDoesNotSpoilIt) {
  EXPECT_EQ(Compare("asking grow"), "0 0 ");
}

TEST_F(AsBareTest, AHandleOfSharedMemoryReachesTheDriverWholeByEveryRoute) {
  for (const std::string route : {"scripted proc", "scripted dlsym", "scripted-linked linked"})
    EXPECT_EQ(Compare(route + " open share say=opened"), "opened\n");
}

TEST_F(AsBareTest, RectangularAndBatchedCopiesAndFillsAreCutWhileGated) {
  EXPECT_EQ(Compare("asking copies"), "1 1 1 ");
  StartCommand("server", "--class realtime -- scripted proc say=ready await=never");
  Switch(fakes::kTrace, true);
  EXPECT_EQ(Run("gpuworker --class bulk -- asking copies").out, "1 1 1 ");
  std::vector<std::string> expected;
  for (const int mebibytes : {8, 8, 2, 6, 6, 6, 8, 4, 6})
    expected.push_back(fmt::format("copy {}", mebibytes << 20));
  expected.push_back(fmt::format("fill {} at 0", 256 << 20));
  expected.push_back(fmt::format("fill {} at {}", 44 << 20, 512 << 20));
  std::vector<std::string> trace = Trace();
  EXPECT_GE(std::erase(trace, "wait"), 9U);
  EXPECT_EQ(trace, expected);
}

TEST_F(AsBareTest, ALaunchFromAKernelIsExplainedUnderMps) {
  const Output output = Run("gpuworker --class bulk -- asking nest");
  EXPECT_EQ(output.out, "811 ");
  EXPECT_THAT(output.err, AllOf(HasSubstr("dynamic parallelism"), HasSubstr("--mps off")));
  EXPECT_EQ(Run("gpuworker --class bulk --mps off -- asking nest").out, "500 ");
}

TEST_F(AsBareTest, ACopyFunctionOfANewerDriverEndsProtectionByEveryRoute) {
  for (const std::string command : {"scripted proc open newer", "scripted dlsym newer open",
                                    "env LD_PRELOAD=$LD_PRELOAD:libnewer.so scripted proc open"}) {
    Program& worker =
        Start("gpuworker --class bulk --name job -- sh -c", {command + " launch await=never"});
    EXPECT_TRUE(Eventually([&] {
      return Run("gpuctl status").out.find("form of cuMemcpyOfANewerDriverAsync") !=
             std::string::npos;
    })) << command;
    EXPECT_FALSE(StatusOf("job").in_force());
    worker.Stop();
  }
}

TEST_F(AsBareTest, RequiredProtectionRefusesAProgramThatInsists) {
  EXPECT_EQ(Run("gpuworker --class bulk --require-protection -- asking insist").out,
            "800 800 800 ");
}

}  // namespace
}  // namespace gpulane::testing
