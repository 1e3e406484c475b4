// What is not known stays unknown when figures are merged, replaced, or read from an old file.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "client/analysis/fleet.h"
#include "client/render/evaluation.h"
#include "client/result_file.h"
#include "client/scenario/metric.h"
#include "common/reports/job_stats.h"
#include "common/wire/json.h"
#include "tests/support/scratch_directory.h"

namespace gpulane::testing {
namespace {

// 200 bursts of 5 ms against a deadline of 25 ms, which may have waited for up to `unseen_ns`.
v1::WorkerReport ServerReport(uint64_t unseen_ns = 0) {
  JobStats stats{.span_ns = 1'000'000'000, .bursts = true, .launches = 2000};
  for (int i = 0; i < 200; ++i) {
    stats.unknown_queue_delay.Add(5000, 5000 + unseen_ns, stats.queue_delay);
    stats.run_time.Add(5'000'000);
    stats.latency.Add(5'000'000);
    stats.NoteIfSlow({.finished_ns = 5'000'000, .observed_ns = 5'000'000});
  }
  v1::WorkerReport worker;
  worker.set_name("server");
  worker.set_class_(v1::REALTIME);
  worker.set_deadline_us(25'000);
  Summarize(stats, worker);
  AddHistograms(stats, *worker.mutable_detail());
  return worker;
}

// The cells of the table's last row.
std::string LastRow(const v1::Evaluation& evaluation) {
  const std::string csv = ResultsTable(evaluation).ToCsv();
  return csv.substr(csv.rfind("\ngate") + 1);
}

v1::Evaluation EvaluationOf(const v1::WorkerReport& worker) {
  v1::Evaluation evaluation;
  evaluation.set_format_version(1);
  v1::PolicyResult& result = *evaluation.add_results();
  result.set_policy("gate");
  result.set_p99_us(144'000);
  *result.add_workers() = worker;
  return evaluation;
}

TEST(UnknownsTest, OneNodesUnknownsAreTheFleets) {
  Answers<v1::Report> answers(2);
  for (size_t node = 0; node < 2; ++node) {
    v1::Report& report = answers[node].second;
    *report.add_classes() = *report.add_workers() = ServerReport(node * 1'000'000);
  }
  const v1::WorkerReport all = Merged(answers).value().classes(0);
  EXPECT_EQ(all.queue_delay().unknown_count(), 200U);
  EXPECT_FALSE(all.queue_delay().has_p99_us());
  EXPECT_NEAR(all.queue_delay().p99_at_most_us(), 1005, 5);
  EXPECT_FALSE(all.has_deadline_misses());
  EXPECT_NE(all.deadline_unchecked(), "");
}

TEST(UnknownsTest, ARowWithAnOwnMetricHasNoFigureOfBursts) {
  const auto row = [](Metric::Kind kind) {
    Metric metric = Metric::Make(kind, "(.*)", "ms").value();
    v1::WorkerReport worker = ServerReport();
    EXPECT_TRUE(metric.Read("10\n10\n144\n", 1).ok() && metric.Replace(worker).ok());
    EXPECT_EQ(worker.queue_delay().count() + worker.launches() + worker.slowest_size(), 0U);
    return LastRow(EvaluationOf(worker));
  };
  EXPECT_THAT(row(Metric::Kind::kP99),
              ::testing::ContainsRegex("^gate,'?-,unknown,'?-,'?-,'?-,144 ms,'?-,"));
  EXPECT_THAT(row(Metric::Kind::kLatency),
              ::testing::ContainsRegex("^gate,3,1,'?-,'?-,[0-9.]+ ms,144 ms,144 ms,"));
}

TEST(UnknownsTest, AMedianP99StandsBesideTheMedianMaximum) {
  v1::Evaluation evaluation = EvaluationOf(ServerReport());
  for (const double max_us : {900'000, 5000, 150'000})
    evaluation.mutable_results(0)->add_runs()->set_max_us(max_us);
  EXPECT_THAT(LastRow(evaluation), ::testing::HasSubstr(",144 ms,150 ms,"));
}

TEST(UnknownsTest, AnOldResultClaimsNoMoreThanANewOne) {
  const ScratchDirectory directory;
  const auto reread = [&](const auto& result) {
    EXPECT_TRUE(WriteResult(directory / "old.json", ToJson(result)).ok());
    return std::get<std::remove_cvref_t<decltype(result)>>(
        ReadResult(directory / "old.json").value());
  };
  v1::WorkerReport old = ServerReport();
  old.clear_deadline_unchecked();
  old.set_deadline_misses(0);
  v1::Evaluation evaluation = EvaluationOf(old);
  EXPECT_THAT(LastRow(reread(evaluation)), ::testing::StartsWith("gate,200 bursts,unknown,"));

  v1::Tuning tuning;
  tuning.set_format_version(1);
  tuning.set_met(true);
  *tuning.mutable_trials() = evaluation;
  *tuning.mutable_best() = evaluation.results(0);
  EXPECT_FALSE(reread(tuning).met());

  evaluation.add_own_metrics("server");
  const v1::WorkerReport own = reread(evaluation).results(0).workers(0);
  EXPECT_EQ(own.latency().count(), 200U);
  EXPECT_FALSE(own.has_run_time());
}

}  // namespace
}  // namespace gpulane::testing
