#include <gtest/gtest.h>

#include "worker/driver/job_error.h"
#include "worker/runtime/overlap.h"
#include "worker/workloads/problems.h"

namespace gpulane {
namespace {

template <typename Problem>
void ExpectOnlyItsAnswerPasses(uint32_t size) {
  Problem problem(size);
  const std::span<const float> solved = problem.Solve();
  std::vector<float> answer(solved.begin(), solved.end());
  EXPECT_NO_THROW(problem.Check(answer)) << size;
  answer.back() += 0.01F;
  EXPECT_THROW(problem.Check(answer), JobError) << size;
}

// Each check also holds the reference to something that it did not compute.
TEST(ProblemsTest, TheReferencesFindTheTrueLagAndSatisfyTheEquations) {
  for (const uint32_t samples : {64, 4096, 1 << 18})
    ExpectOnlyItsAnswerPasses<PhaseProblem>(samples);
  for (const uint32_t n : {1, 32, 127, 512}) ExpectOnlyItsAnswerPasses<SolveProblem>(n);
}

TEST(OverlapTest, SharedTimeCountsOnce) {
  std::vector<WorkSpan> activities = {{50, 70, true},  {10, 30, false}, {0, 15, true},
                                      {20, 40, false}, {22, 24, false}, {5, 12, true},
                                      {90, 80, false}};
  abi::Sums sums = {};
  SumOverlap(activities, sums);
  EXPECT_EQ(sums, (abi::Sums{0, 0, 42, 30, 35, 5}));
}

}  // namespace
}  // namespace gpulane
