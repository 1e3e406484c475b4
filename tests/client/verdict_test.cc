#include "client/experiment/verdict.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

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

v1::Evaluation Judged(const std::vector<Round>& rounds,
                      const std::vector<std::string>& bulk = {"gemm"}) {
  std::vector<std::string> policies;
  for (const auto& [policy, workers] : rounds[0].by_policy) policies.push_back(policy);
  v1::Evaluation evaluation;
  Judge(ParticipantsOf({.realtime = {"small"}, .bulk = bulk}).value(), policies, rounds,
        evaluation);
  return evaluation;
}

TEST(VerdictTest, EqualBulkWorkersAreSummedAgainstOneAlone) {
  const auto result =
      Judged({{Figures(20, {100}), {{"a", Figures(30, {40, 50})}}}}, {"gemm", "gemm"}).results(0);
  EXPECT_DOUBLE_EQ(result.p99_ratio(), 1.5);
  EXPECT_DOUBLE_EQ(result.bulk_kept(), 0.9);
}

TEST(VerdictTest, BulkWorkersAreSummedIfTheyShareTheSmsAndAveragedIfNot) {
  Round round{Figures(20, {100, 10}), {{"a", Figures(30, {50, 4})}}};
  EXPECT_DOUBLE_EQ(Judged({round}, {"gemm", "fma"}).results(0).bulk_kept(), 0.9);
  round.by_policy["a"][2].set_workload("copy");
  EXPECT_DOUBLE_EQ(Judged({round}, {"gemm", "copy"}).results(0).bulk_kept(), 0.45);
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

TEST(VerdictTest, APolicyThatDroppedJobsIsNeverPicked) {
  const v1::Evaluation evaluation = Judged(
      {{Figures(20, {100}), {{"dropper", Figures(21, {99}, 5)}, {"slow", Figures(900, {90})}}}});
  EXPECT_EQ(evaluation.recommended(), "slow");
  EXPECT_THAT(evaluation.warnings(), Contains(HasSubstr("dropper could not keep up")));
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

}  // namespace
}  // namespace gpulane
