#include "client/analysis/search.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "client/analysis/conclusion.h"
#include "client/analysis/verdict.h"
#include "client/scenario/scenario_file.h"
#include "common/base/text.h"

namespace gpulane {
namespace {

// A made-up GPU, on which the job needs `needed_sms_` kept free, or the gate.
class SearchTest : public ::testing::Test {
 protected:
  v1::PolicyResult Model(const Treatment& treatment, bool afresh) {
    const int sms = std::atoi(treatment.ValueOf("reserve").c_str());
    v1::PolicyResult result;
    result.set_policy(treatment.policy);
    for (const std::string& setting : treatment.Settings()) result.add_settings(setting);
    double p99_us = sms >= needed_sms_ ? 40 : 1500;
    if (treatment.policy == "gate") p99_us = 100;
    const bool preempts = treatment.policy == "protect" && sms == 0;
    if (preempts) p99_us = 300;
    if (afresh && flukes_.contains(LabelOf(result))) p99_us = 900;
    result.set_p99_us(p99_us * (treatment.ValueOf("iterations") == "many" ? 100 : 1));
    result.set_p99_ratio(p99_us / 25);
    result.set_bulk_kept(treatment.policy == "gate" ? 0.8 : 1 - sms / 132.0);
    if (preempts) result.set_bulk_kept(0.9);
    v1::WorkerReport& worker = *result.add_workers() = worker_;
    worker.set_name("realtime-1");
    worker.set_class_(v1::REALTIME);
    result.add_runs()->set_in_force(true);
    runs_.push_back(LabelOf(result) + (afresh ? " afresh" : ""));
    return result;
  }

  v1::Tuning Tuned(double target_us, const std::string& file = "[[realtime]]\n[[bulk]]") {
    runs_.clear();
    const Scenario scenario = ParseScenario(file, "a.toml").value();
    v1::Tuning tuning;
    tuning.set_target_p99_us(target_us);
    tuning.mutable_trials()->set_alone_p99_us(25);
    const auto model = [&](const Treatment& treatment, bool afresh) {
      return *tuning.mutable_trials()->add_results() = Model(treatment, afresh);
    };
    Conclude(scenario, Search(StaircasesOf(scenario, policies_, 132), target_us, model).value(),
             tuning);
    return tuning;
  }

  Words policies_ = {"mps", "gate", "pool"};
  v1::WorkerReport worker_;
  int needed_sms_ = 2;
  std::set<std::string> flukes_;
  Words runs_;
};

TEST_F(SearchTest, ItFindsWhatAFullSweepWouldWithinAPointInFewRuns) {
  for (const int needed : {2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100}) {
    needed_sms_ = needed;
    const v1::Tuning tuning = Tuned(200);
    ASSERT_TRUE(tuning.met());
    EXPECT_NEAR(tuning.best().bulk_kept(), std::max(0.8, 1 - needed / 132.0), 0.0101) << needed;
    EXPECT_LE(runs_.size(), 9U) << Join(runs_, "\n");
    EXPECT_THAT(runs_.back(), ::testing::EndsWith("afresh"));
  }
}

TEST_F(SearchTest, TheDefaultsAreChosenWhereNoReservationDoesBetter) {
  policies_ = {"gate", "protect"};
  const std::string programs = "[[realtime]]\ncommand = serve\n[[bulk]]\ncommand = train";
  needed_sms_ = 132;
  const v1::Tuning tuning = Tuned(400, programs);
  EXPECT_THAT(tuning.config(), ::testing::EndsWith("policy = \"protect\"\n"));
  EXPECT_THAT(tuning.conclusion(), ::testing::Not(::testing::HasSubstr("Give gpuworker")));
  needed_sms_ = 8;
  EXPECT_THAT(Tuned(400, programs).config(), ::testing::HasSubstr("reserve = \"8sm\""));
}

TEST_F(SearchTest, ASettingThatFailsItsFreshRunGivesWayToTheNext) {
  flukes_ = {"pool (reserve=2sm)"};
  EXPECT_THAT(Tuned(50).config(), ::testing::EndsWith("policy = \"pool\"\nreserve = \"4sm\"\n"));
}

TEST_F(SearchTest, WhereNothingMeetsTheTargetItGivesTheNearestAndNoConfig) {
  const v1::Tuning tuning = Tuned(30);
  EXPECT_FALSE(tuning.met());
  EXPECT_EQ(tuning.best().p99_us(), 40);
  EXPECT_EQ(tuning.config(), "");
}

TEST_F(SearchTest, ATargetFarBelowTheJobAloneEndsItAtOnce) {
  EXPECT_THAT(Tuned(10).conclusion(), ::testing::HasSubstr("to itself its p99 is 25.0 µs already"));
  EXPECT_EQ(runs_.size(), 1U);
}

TEST_F(SearchTest, WorkThatIsTooSlowAloneDoesNotEndTheSearchForOtherWork) {
  EXPECT_TRUE(Tuned(50, "[[realtime]]\n[[bulk]]\n[sweep]\niterations = many, few").met());
}

TEST_F(SearchTest, BurstsWithinTheTargetDoNotMeetIt) {
  worker_.set_unit(v1::BURST);
  const v1::Tuning tuning = Tuned(200);
  EXPECT_FALSE(tuning.met());
  EXPECT_EQ(tuning.config(), "");
  EXPECT_THAT(tuning.conclusion(), ::testing::HasSubstr("only bursts were seen"));
}

TEST_F(SearchTest, ItSaysWhatIsWithinTheNoiseOfTheTarget) {
  using ::testing::HasSubstr;
  worker_.set_jobs(200);
  EXPECT_THAT(Tuned(45).conclusion(), HasSubstr("cannot tell whether that meets the target"));
  EXPECT_THAT(Tuned(35).conclusion(), HasSubstr("cannot tell whether that would meet"));
  needed_sms_ = 48;
  EXPECT_THAT(Tuned(90).conclusion(), HasSubstr("whether gate, with bulk keeping 80.0%, would do"));
  worker_.set_jobs(20'000);
  EXPECT_THAT(Tuned(90).conclusion(), ::testing::Not(HasSubstr("cannot tell")));
}

TEST_F(SearchTest, OnlyABuiltInWorkerIsSentToSched) {
  using ::testing::HasSubstr;
  const std::string server = "[[realtime]]\ncommand = serve\n[[bulk]]";
  worker_.add_slowest()->set_cause(v1::SlowJob::OBSERVING);
  EXPECT_THAT(Tuned(30).conclusion(), HasSubstr("--sched"));
  EXPECT_THAT(Tuned(30, server).conclusion(), HasSubstr("CPUs of its own, with --cpus."));
  worker_.mutable_slowest(0)->set_cause(v1::SlowJob::QUEUED_IN_PROGRAM);
  EXPECT_THAT(Tuned(30, server).conclusion(), HasSubstr("faster than it serves them"));
}

TEST_F(SearchTest, NoStepExceedsAWorkersLimit) {
  needed_sms_ = 8;
  EXPECT_FALSE(Tuned(50, "[[realtime]]\nlimit = 6sm\n[[bulk]]").met());
}

TEST_F(SearchTest, BesideACommandItSetsHeadroomAndWhatTheConfigCannotSetIsSaid) {
  const v1::Tuning tuning =
      Tuned(50, "[[realtime]]\nreserve = 20%\n[[bulk]]\ncommand = train\n[sweep]\nnotice = on");
  EXPECT_THAT(tuning.config(), ::testing::HasSubstr("headroom = \"0\""));
  EXPECT_THAT(tuning.conclusion(),
              ::testing::HasSubstr("--reserve 8sm for realtime, and --notice on for realtime"));
}

}  // namespace
}  // namespace gpulane
