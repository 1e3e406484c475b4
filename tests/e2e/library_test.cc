// libgpulane from C, C++ and Python, inside and outside a worker.

#include "tests/support/fake_gpus.h"

namespace gpulane::testing {
namespace {

class LibraryTest : public FakeGpus {
 protected:
  LibraryTest() {
    environment_["PYTHONPATH"] = BuiltProgram("../lib/python");
    environment_["PYTHONDONTWRITEBYTECODE"] = "1";
  }
};

TEST_F(LibraryTest, OutsideGpulaneJobsAreTimedAndTheProgramLearnsThatItIsNotProtected) {
  const Output output = Run(FAKES_DIRECTORY "/marking 3");
  EXPECT_EQ(output.out,
            "3 in order\nthis program is not protected: it was not started by gpuworker\n");
}

TEST_F(LibraryTest, MarkedJobsAreWhatReportsCountAndTheyGateBulkWithOrWithoutThePreload) {
  Switch(fakes::kTrace, true);
  StartCoordinator("--device 0");
  for (const std::string name : {"preload", "no-preload"}) {
    Program& bulk = StartWorker("train", kBulk);
    const Output output = Run(fmt::format("gpuworker --class realtime --name {} {} -- marking 100",
                                          name, name == "preload" ? "" : "--no-preload"));
    EXPECT_THAT(output.out, HasSubstr("100 in order\n")) << output.err;
    const v1::WorkerReport report = ReportOf(name);
    EXPECT_EQ(report.unit(), v1::JOB);
    EXPECT_EQ(report.jobs(), 100U);
    EXPECT_EQ(report.queue_delay().count(), 100U);
    bulk.Stop();
    EXPECT_GT(ReportOf("train").gated_seconds(), 0) << name;
  }
  EXPECT_THAT(Trace(), Contains("k 132 -5"));
}

TEST_F(LibraryTest, AProgramIsProtectedOnlyUnderAPolicyThatProtects) {
  StartCoordinator("--device 0");
  EXPECT_EQ(Run("gpuworker --class realtime -- marking 1").out, "1 in order\n");
  Run("gpuctl policy set priority");
  EXPECT_THAT(Run("gpuworker --class realtime -- marking 1").out, HasSubstr("keeps no SMs free"));
}

TEST_F(LibraryTest, MistakesAreRefused) {
  EXPECT_THAT(Run(FAKES_DIRECTORY "/marking mistakes").out,
              HasSubstr("5 refused\na job is still in flight 256 jobs after"));
}

TEST_F(LibraryTest, JobsAreNvtxRanges) {
  environment_["NVTX_INJECTION64_PATH"] = FAKES_DIRECTORY "/libneighbour.so";
  EXPECT_THAT(Run(FAKES_DIRECTORY "/marking 1").out, HasSubstr("range frame\nend of 7\n"));
}

TEST_F(LibraryTest, TheLibrariesExportOnlyTheirOwnNamesAndNeedOnlyTheCLibrary) {
  const std::string script =
      R"(nm -D --defined-only "$0" | cut -d' ' -f3 | grep -Ev "$1"; objdump -p "$0" | grep NEEDED | grep -Ev 'lib[cm][.]so|ld-linux')";
  EXPECT_THAT(Run("/bin/sh -c", {script, BuiltProgram("../lib/libgpulane.so"), "^gpulane_"}).out,
              IsEmpty());
  EXPECT_EQ(Run("/bin/sh -c", {script, BuiltProgram("../lib/libgpulane-preload.so"),
                               "^gpulane_pre|^cu[A-Z]|^GPULANE$|^_.xit$|^sig|_signal$|^getenv$"})
                .out,
            "dlsym\nioctl\n");
  EXPECT_EQ(Run("/bin/sh -c", {script, BuiltProgram("../lib/libgpulane-slices.so"), "^$"}).out,
            "ioctl\n");
}

TEST_F(LibraryTest, ThePythonPackagePassesItsTestsInsideAndOutside) {
  const std::string tests = "/usr/bin/env python3 " TESTS_DIRECTORY "/programs/package_test.py";
  const Output outside = Run(tests);
  EXPECT_TRUE(outside.exit.ok()) << outside.err;
  StartCoordinator("--device 0");
  const Output inside = Run("gpuworker --class realtime --name job -- " + tests);
  EXPECT_TRUE(inside.exit.ok()) << inside.err;
  EXPECT_EQ(ReportOf("job").jobs(), 6U);
}

TEST_F(LibraryTest, OnTheHostDeviceMarkedJobsUseTheGate) {
  StartCoordinator("--device host");
  const std::string script =
      "import gpulane, time\nfor _ in range(6000):\n  with gpulane.Job(gpulane.HOST): "
      "time.sleep(0.005)\n  time.sleep(0.01)";
  Start("gpuworker --class bulk --name train -- python3 -c", {script});
  Start("gpuworker --class realtime --name camera -- python3 -c", {script});
  EXPECT_TRUE(Eventually(
      [&] { return ReportOf("train").gated_seconds() > 0 && ReportOf("camera").jobs() > 0; }));
  EXPECT_THAT(StatusOf("train").enforced(), Contains("gate"));
}

}  // namespace
}  // namespace gpulane::testing
