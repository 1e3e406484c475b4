#include "common/reports/histogram.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "common/reports/job_stats.h"
#include "gpulane/v1/session.pb.h"

namespace gpulane {
namespace {

// Of every magnitude.
std::vector<uint64_t> Samples(size_t count) {
  return *rc::gen::container<std::vector<uint64_t>>(
      count, rc::gen::apply([](uint64_t bits, int shift) { return bits >> shift; },
                            rc::gen::resize(100, rc::gen::arbitrary<uint64_t>()),
                            rc::gen::resize(100, rc::gen::inRange(0, 64))));
}

Histogram Of(const std::vector<uint64_t>& samples) {
  Histogram histogram;
  for (const uint64_t ns : samples) histogram.Add(ns);
  return histogram;
}

RC_GTEST_PROP(HistogramTest, QuantilesAreWithinHalfAPercent, ()) {
  std::vector<uint64_t> samples = Samples(1000);
  const Histogram histogram = Of(samples);
  std::ranges::sort(samples);
  for (const int per_mille : {500, 990, 999}) {
    const auto exact = static_cast<double>(samples[per_mille - 1]);
    RC_ASSERT(std::abs(static_cast<double>(histogram.QuantileNs(per_mille).value_or(0)) - exact) <=
              exact * 0.005);
  }
  RC_ASSERT(histogram.max_ns() == samples.back());
}

RC_GTEST_PROP(HistogramTest, MergingEqualsRecordingTogether, ()) {
  std::vector<uint64_t> all = Samples(40);
  const std::vector<uint64_t> more = Samples(*rc::gen::inRange(0, 40));
  Histogram merged = Of(more);
  merged.Merge(Of(all));
  all.insert(all.end(), more.begin(), more.end());
  RC_ASSERT(merged == Of(all));
}

RC_GTEST_PROP(HistogramTest, FiguresSurviveTheWire, ()) {
  const JobStats stats{1, 2, 3, 4, 5, 6, 7, Of(Samples(20)), Of(Samples(0)), Of(Samples(5))};
  v1::Interval interval;
  ToInterval(stats, interval);
  RC_ASSERT(FromInterval(interval).value() == stats);
}

TEST(HistogramTest, NoPercentileComesFromTooFewSamples) {
  for (const auto& [per_mille, needed] : {std::pair(500, 2), {990, 100}, {999, 1000}}) {
    EXPECT_FALSE(Of(std::vector<uint64_t>(needed - 1, 7)).QuantileNs(per_mille).has_value());
    EXPECT_EQ(Of(std::vector<uint64_t>(needed, 7)).QuantileNs(per_mille), 7U);
  }
  EXPECT_FALSE(Histogram().QuantileNs(500).has_value());
}

TEST(HistogramTest, MalformedBucketsAreRefused) {
  EXPECT_TRUE(Histogram::FromBuckets({{3, 1}, {5, 1}}, 5).has_value());
  EXPECT_FALSE(Histogram::FromBuckets({{5, 1}, {3, 1}}, 3).has_value());
  EXPECT_FALSE(Histogram::FromBuckets({{3, 0}}, 3).has_value());
  EXPECT_FALSE(Histogram::FromBuckets({{UINT32_MAX, 1}}, 3).has_value());
  EXPECT_FALSE(Histogram::FromBuckets({{3, UINT64_MAX}}, 3).has_value());
}

}  // namespace
}  // namespace gpulane
