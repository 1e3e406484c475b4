#include "client/analysis/verdict.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "client/analysis/comparison.h"
#include "client/analysis/recommendation.h"
#include "client/analysis/requirement.h"
#include "client/analysis/statistics.h"
#include "common/reports/deadlines.h"
#include "common/reports/job_stats.h"

namespace gpulane {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

// One realtime worker, then bulk workers with these throughputs.
WorkerReports Figures(double p99_us, const std::vector<double>& bulk, uint64_t dropped = 0) {
  WorkerReports workers;
  v1::WorkerReport& realtime = *workers.Add();
  realtime.set_name("realtime-1");
  realtime.set_class_(v1::REALTIME);
  realtime.set_jobs(2000);
  realtime.set_dropped(dropped);
  realtime.mutable_latency()->set_p99_us(p99_us);
  for (const double rate : bulk) {
    v1::WorkerReport& worker = *workers.Add();
    worker.set_name(fmt::format("bulk-{}", workers.size() - 1));
    worker.set_class_(v1::BULK);
    worker.set_jobs(100);
    worker.set_jobs_per_second(rate);
  }
  return workers;
}

struct Round {
  WorkerReports alone;
  std::map<std::string, WorkerReports> by_policy;
};

v1::Evaluation Judged(const std::vector<Round>& rounds) {
  std::vector<Series> measured;
  for (const auto& [policy, workers] : rounds[0].by_policy) {
    measured.push_back({{policy}});
    for (const Round& round : rounds)
      measured.back().trials.push_back({round.alone, round.by_policy.at(policy)});
  }
  v1::Evaluation evaluation;
  Judge(measured, evaluation);
  Recommend(evaluation);
  return evaluation;
}

// One run for each p99.
v1::Evaluation Repeated(const std::vector<double>& tails_us, double bulk = 90,
                        const std::string& policy = "a") {
  std::vector<Round> rounds;
  for (const double p99_us : tails_us)
    rounds.push_back({Figures(20, {100}), {{policy, Figures(p99_us, {bulk += 0.1})}}});
  return Judged(rounds);
}

TEST(VerdictTest, EqualBulkWorkersAreSummedAgainstOneAlone) {
  const auto result =
      Judged({{Figures(20, {100, 100}), {{"a", Figures(30, {40, 50})}}}}).results(0);
  EXPECT_DOUBLE_EQ(result.p99_ratio(), 1.5);
  EXPECT_DOUBLE_EQ(result.bulk_kept(), 0.9);
}

TEST(VerdictTest, BulkWorkersAreSummedIfTheyShareTheSmsAndAveragedIfNot) {
  Round round{Figures(20, {100, 10}), {{"a", Figures(30, {50, 4})}}};
  EXPECT_DOUBLE_EQ(Judged({round}).results(0).bulk_kept(), 0.9);
  round.by_policy["a"][2].set_workload("copy");
  EXPECT_DOUBLE_EQ(Judged({round}).results(0).bulk_kept(), 0.45);
}

TEST(VerdictTest, APolicyThatWasNotInForceIsNeverPicked) {
  Round round{Figures(20, {100}), {{"a", Figures(30, {90})}}};
  round.by_policy["a"][0].add_not_in_force("bulk-1 is not attached");
  EXPECT_EQ(Judged({round}).recommended(), "");
}

TEST(VerdictTest, RepeatsGiveMediansAgainstEachRoundsOwnBaselines) {
  const auto result = Judged({{Figures(10, {100}), {{"a", Figures(90, {95})}}},
                              {Figures(40, {200}), {{"a", Figures(40, {180})}}},
                              {Figures(20, {100}), {{"a", Figures(50, {10})}}}})
                          .results(0);
  EXPECT_DOUBLE_EQ(result.p99_ratio(), 2.5);
  EXPECT_DOUBLE_EQ(result.bulk_kept(), 0.9);
  EXPECT_EQ(result.workers(0).latency().p99_us(), 50);
}

TEST(VerdictTest, ThePickHasTheShortestTailAndThroughputBreaksTies) {
  const v1::Evaluation evaluation = Judged({{Figures(20, {100}),
                                             {{"shortest", Figures(30, {80})},
                                              {"tied", Figures(32, {95})},
                                              {"slow", Figures(900, {100})}}}});
  EXPECT_EQ(evaluation.recommended(), "tied");
  EXPECT_THAT(evaluation.recommendation(), HasSubstr("gpuctl policy set tied"));
}

// The first has the shorter tail, and costs bulk 26 points.
Round CloseTails(uint64_t jobs, double shift_us = 0) {
  Round round{Figures(100, {100}),
              {{"dear", Figures(95 + shift_us, {72})}, {"cheap", Figures(135 - shift_us, {98})}}};
  for (auto& [policy, workers] : round.by_policy) workers[0].set_jobs(jobs);
  return round;
}

TEST(VerdictTest, OneShortRunCannotJustifyACostlyPolicy) {
  const v1::Evaluation evaluation = Judged({CloseTails(200)});
  EXPECT_EQ(evaluation.recommended(), "");
  EXPECT_THAT(evaluation.recommendation(),
              ::testing::AllOf(HasSubstr("Cannot tell"), HasSubstr("cheap,dear --repeats 5")));
}

TEST(VerdictTest, ManyJobsOrRepeatsThatAgreeSettleItAndRepeatsThatScatterDoNot) {
  EXPECT_EQ(Judged({CloseTails(20'000)}).recommended(), "dear");
  EXPECT_EQ(Judged({CloseTails(200, -2), CloseTails(200), CloseTails(200, 2)}).recommended(),
            "dear");
  EXPECT_EQ(Judged({CloseTails(200, -30), CloseTails(200), CloseTails(200, 30)}).recommended(), "");
}

TEST(VerdictTest, AP99AtTheEdgeOfACliffIsNoisyHoweverManyJobsThereAre) {
  Round round = CloseTails(20'000);
  Histogram latency;
  for (int job = 0; job < 20'000; ++job) latency.Add(job < 19'805 ? 95'000 : 2'000'000);
  ToProto(latency, *round.by_policy["dear"][0].mutable_detail()->mutable_latency());
  EXPECT_EQ(Judged({round}).recommended(), "");
}

TEST(VerdictTest, AmongEqualsThatBeatTheRestItKeepsTheDefaultAndOtherwiseCannotTell) {
  Round round{Figures(20, {100}), {{"pool", Figures(30, {101})}, {"protect", Figures(31, {100})}}};
  EXPECT_EQ(Judged({round}).recommended(), "");
  round.by_policy["mps"] = Figures(900, {100});
  EXPECT_EQ(Judged({round}).recommended(), "protect");
  EXPECT_THAT(Judged({round}).recommendation(), HasSubstr("within the noise of pool"));
}

TEST(VerdictTest, APolicyThatDroppedJobsIsNeverPicked) {
  const v1::Evaluation evaluation = Judged(
      {{Figures(20, {100}), {{"dropper", Figures(21, {99}, 5)}, {"slow", Figures(900, {90})}}}});
  EXPECT_EQ(evaluation.recommended(), "slow");
  EXPECT_THAT(evaluation.warnings(), Contains(HasSubstr("dropper could not keep up")));
}

TEST(VerdictTest, OneWarningListsAllThePoliciesThatDroppedJobs) {
  Round round{Figures(20, {100}), {}};
  for (const char* policy : {"a", "b"}) round.by_policy[policy] = Figures(21, {99}, 5);
  EXPECT_THAT(Judged({round}).warnings(), Contains(HasSubstr("a and b could not keep up")));
  round.by_policy["c"] = Figures(21, {99}, 5);
  EXPECT_THAT(Judged({round}).warnings(), Contains(HasSubstr("a, b and c could not keep up")));
}

TEST(VerdictTest, TooFewJobsGiveNoRatioAndNoPick) {
  Round round{Figures(20, {100}), {{"a", Figures(30, {90})}}};
  round.by_policy["a"][0].clear_latency();
  round.by_policy["a"][0].set_jobs(50);
  const v1::Evaluation evaluation = Judged({round});
  EXPECT_FALSE(evaluation.results(0).has_p99_ratio());
  EXPECT_EQ(evaluation.recommended(), "");
  EXPECT_THAT(evaluation.warnings(), Contains(HasSubstr("50 jobs")));
}

TEST(VerdictTest, AnUnmodifiedProgramsThroughputIsItsLaunches) {
  Round round{Figures(20, {100}), {{"a", Figures(30, {7})}}};
  for (const auto& [worker, launches] :
       {std::pair(&round.alone[1], 1000), {&round.by_policy["a"][1], 800}}) {
    worker->set_unit(v1::BURST);
    worker->set_launches_per_second(launches);
  }
  EXPECT_DOUBLE_EQ(Judged({round}).results(0).bulk_kept(), 0.8);
}

TEST(VerdictTest, TheBestTradeOffsAreThoseThatNoSoundResultBeatsOnBothCounts) {
  const v1::Evaluation evaluation = Judged({{Figures(20, {100}),
                                             {{"a", Figures(900, {100})},
                                              {"b", Figures(30, {80})},
                                              {"c", Figures(50, {70})},
                                              {"d", Figures(21, {101}, 5)}}}});
  EXPECT_THAT(BestTradeOffs(evaluation), ::testing::ElementsAre(1, 0));
}

TEST(StatisticsTest, MarginsMatchStudentsTable) {
  EXPECT_EQ(Margin(std::vector<double>{1}), std::nullopt);
  EXPECT_NEAR(*Margin(std::vector<double>{9, 10, 11}), 4.303 / std::sqrt(3), 1e-9);
  std::vector<double> samples(10, -1);
  samples.resize(20, 1);
  samples.push_back(0);
  EXPECT_NEAR(*Margin(samples) * std::sqrt(21), 2.086, 0.003);
}

TEST(StatisticsTest, ARatiosIntervalIsAroundItsGeometricMean) {
  const v1::Confidence interval = Repeated({20, 40, 80}).results(0).p99_ratio_confidence();
  EXPECT_NEAR(interval.low() * interval.high(), 4, 1e-9);
  EXPECT_LT(interval.low(), 1);
  EXPECT_FALSE(Repeated({20}).results(0).has_p99_ratio_confidence());
}

TEST(ComparisonTest, OnlyADifferenceBeyondTheRunsScatterCounts) {
  const auto verdict = [](const v1::Evaluation& second, int figure = 0) {
    return Compare(Repeated({38, 40, 42}), second)->differences(figure).verdict();
  };
  EXPECT_EQ(verdict(Repeated({41, 43, 45})), v1::Difference::WITHIN_NOISE);
  EXPECT_EQ(verdict(Repeated({48, 50, 52})), v1::Difference::WORSE);
  EXPECT_EQ(verdict(Repeated({29, 30, 31})), v1::Difference::BETTER);
  EXPECT_EQ(verdict(Repeated({400})), v1::Difference::UNKNOWN);
  EXPECT_EQ(verdict(Repeated({38, 40, 42}, 80), 1), v1::Difference::WORSE);
}

TEST(ComparisonTest, WhatIsNotAlikeIsSaidOrRefused) {
  v1::Evaluation other = Repeated({40, 41}, 90, "b");
  other.set_driver("590");
  const v1::Comparison comparison = Compare(Repeated({40, 41}), other).value();
  EXPECT_EQ(comparison.differences(0).setting(), "a → b");
  EXPECT_THAT(comparison.warnings(), Contains(HasSubstr("drivers differ")));
  *other.add_results() = other.results(0);
  EXPECT_THAT(Message(Compare(Repeated({40}), other).status()), HasSubstr("no policy in common"));
  other.set_cpu_figures(true);
  EXPECT_THAT(Message(Compare(Repeated({40}), other).status()), HasSubstr("CPU figures"));
}

absl::Status Required(const std::string& text, const v1::Evaluation& evaluation = Repeated({40})) {
  ASSIGN_OR_RETURN(const Requirement requirement, ParseRequirement(text));
  return CheckRequirements({&requirement, 1}, evaluation);
}

TEST(RequirementTest, BoundsAreReadAsPeopleWriteThem) {
  for (const char* met : {"p99<200us", " P99 ≤ 40 µs", "p99<0,05ms", "bulk_kept>90%",
                          "bulk-kept >= 12,5 %", "p99_ratio<=2×"})
    EXPECT_TRUE(Required(met).ok()) << met;
  for (const char* unmet : {"p99<40us", "bulk_kept>95%", "p99_ratio<1.5", "p99.9<1s", "missed<1%"})
    EXPECT_TRUE(absl::IsOutOfRange(Required(unmet))) << unmet;
  for (const char* wrong : {"p99", "p98<1ms", "p99<200", "bulk_kept>0.9", "p99_ratio<nan", "p99<"})
    EXPECT_TRUE(absl::IsInvalidArgument(Required(wrong))) << wrong;
}

TEST(RequirementTest, TheMaximumIsThatOfTheWorstRun) {
  v1::Evaluation evaluation = Repeated({30, 40, 50});
  evaluation.mutable_results(0)->mutable_runs(1)->set_max_us(100);
  evaluation.mutable_results(0)->mutable_runs(0)->set_max_us(900);
  EXPECT_THAT(Message(Required("max<500us", evaluation)), HasSubstr("900 µs"));
}

TEST(RequirementTest, BurstsMeetNoBoundOnLatencyAndDoNotCompareWithJobs) {
  Round round{Figures(20, {100}), {{"a", Figures(21, {99})}}};
  v1::WorkerReport& server = round.by_policy["a"][0];
  server.set_unit(v1::BURST);
  server.set_deadline_us(25'000);
  QualifyDeadline(server);
  const v1::Evaluation evaluation = Judged({round});
  EXPECT_FALSE(evaluation.results(0).runs(0).has_missed());
  for (const char* bound : {"p99<1s", "missed<1%", "p99_ratio<2"})
    EXPECT_THAT(Message(Required(bound, evaluation)), HasSubstr("only bursts were seen"));
  EXPECT_TRUE(Required("bulk_kept>90%", evaluation).ok());
  EXPECT_THAT(Message(Compare(Repeated({40}), evaluation).status()), HasSubstr("bursts"));
}

TEST(RequirementTest, DroppedJobsMeetNoLatency) {
  EXPECT_THAT(
      Message(Required("p99<1s", Judged({{Figures(20, {100}), {{"a", Figures(21, {99}, 5)}}}}))),
      HasSubstr("dropped"));
}

}  // namespace
}  // namespace gpulane
