#include "client/experiment/calibrate.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/os/files.h"
#include "server/devices/calibration_file.h"
#include "tests/support/scratch_directory.h"

namespace gpulane::testing {
namespace {

using ::testing::HasSubstr;

class CalibrateTest : public ::testing::Test {
 protected:
  v1::Timing& Add(const char* topic, const char* way, double us) {
    v1::Timing& timing = *calibration_.add_timings();
    timing.set_topic(topic);
    timing.set_way(way);
    timing.set_p50_us(us);
    return timing;
  }

  v1::Calibration calibration_;
};

TEST_F(CalibrateTest, CopiesGoByKernelUntilEitherDirectionIsSlowerAndWithTheSmallestFastGrid) {
  for (const auto& [kibibytes, us, out_us] :
       {std::tuple(16, 10, 15), {256, 20, 25}, {1024, 50, 65}, {4096, 170, 175}}) {
    for (const char* way : {"pinned in", "pinned out", "mapped in"})
      Add("transfer", way, us).set_bytes(kibibytes << 10);
    Add("transfer", "mapped out", out_us).set_bytes(kibibytes << 10);
  }
  for (const auto& [blocks, us] : {std::pair(2, 150), {8, 101}, {64, 100}}) {
    v1::Timing& timing = Add("copy", "kernel in", us);
    timing.set_blocks(blocks);
    timing.set_threads(256);
  }
  const v1::Thresholds found = ThresholdsOf(calibration_);
  EXPECT_EQ(found.kernel_copy_bytes(), 256U << 10);
  EXPECT_EQ(found.copy_blocks(), 8U);
  EXPECT_EQ(found.copy_threads(), 256U);
}

TEST_F(CalibrateTest, AStoredOneOfVersionOneIsReadADamagedOneReplacedAndANewerOneKept) {
  const ScratchDirectory state;
  EXPECT_FALSE(LoadCalibration(state.path(), "GPU-a").value().has_value());
  const auto file =
      state.Write("calibration-GPU-a.json", R"({"format_version": 1, "added later": 0, "thresholds":
      {"stream_floor_us": 9.5, "kernel_copy_bytes": "65536", "copy_blocks": 4, "copy_threads": 512}})");
  *calibration_.mutable_thresholds() = LoadCalibration(state.path(), "GPU-a").value().value();
  EXPECT_EQ(calibration_.thresholds().stream_floor_us(), 9.5);

  calibration_.set_format_version(1);
  calibration_.set_device("GPU-a");
  state.Write(file.filename(), R"({"format_version": 1})");
  EXPECT_THAT(Message(LoadCalibration(state.path(), "GPU-a").status()),
              HasSubstr("gpuctl calibrate"));
  EXPECT_TRUE(StoreCalibration(state.path(), calibration_).ok());

  const std::string newer = R"({"format_version": 2, "thresholds": "of another shape"})";
  state.Write(file.filename(), newer);
  EXPECT_THAT(Message(StoreCalibration(state.path(), calibration_)), HasSubstr("newer gpulane"));
  EXPECT_EQ(ReadFileEnd(file), newer);
}

}  // namespace
}  // namespace gpulane::testing
