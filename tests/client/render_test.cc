// Each result, made up in golden/NAME.textproto, against golden/NAME.{txt,json,csv}. To accept a
// change, run this test with UPDATE_GOLDEN=1 and read the difference.

#include "client/render/render.h"

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include "common/environment.h"
#include "common/files.h"

namespace gpulane {
namespace {

template <typename Result>
void ExpectGolden(const std::string& name) {
  const std::string stem = TESTS_DIRECTORY "/client/golden/" + name;
  Result result;
  ASSERT_TRUE(
      google::protobuf::TextFormat::ParseFromString(ReadFileEnd(stem + ".textproto"), &result));
  for (const auto& [format, ending] :
       {std::pair(Format::kTable, ".txt"), {Format::kJson, ".json"}, {Format::kCsv, ".csv"}}) {
    if (!Variable("UPDATE_GOLDEN").empty())
      WriteFile(stem + ending, Render(result, format)).IgnoreError();
    EXPECT_EQ(Render(result, format), ReadFileEnd(stem + ending));
  }
}

TEST(RenderTest, Status) { ExpectGolden<v1::Status>("status"); }
TEST(RenderTest, Report) { ExpectGolden<v1::Report>("report"); }
TEST(RenderTest, Events) { ExpectGolden<v1::Events>("events"); }
TEST(RenderTest, Diagnosis) { ExpectGolden<v1::Diagnosis>("diagnosis"); }
TEST(RenderTest, Calibration) { ExpectGolden<v1::Calibration>("calibration"); }
TEST(RenderTest, Evaluation) { ExpectGolden<v1::Evaluation>("evaluation"); }

}  // namespace
}  // namespace gpulane
