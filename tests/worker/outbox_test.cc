// A worker's outbox against the coordinator's tally, over a line that fails.

#include "worker/supervisor/session/outbox.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "server/store/tally.h"

namespace gpulane {
namespace {

struct Line {
  Outbox outbox;
  Tally tally;
  Tally stored;
  uint64_t jobs = 0;

  void Work() {
    JobStats stats;
    stats.latency.Add(++jobs);
    outbox.Add(stats);
  }
  void Call(bool answered = true) {
    v1::SyncRequest request;
    outbox.Fill(request);
    tally.Add(1, request.interval(), FromInterval(request.interval()).value(),
              request.oldest_kept());
    v1::Orders orders;
    orders.set_received_sequence(tally.sequence());
    orders.set_stored_sequence(stored.sequence());
    if (answered) outbox.Acknowledge(orders);
  }
  void Store() { stored = Tally::FromSnapshot(tally.ToSnapshot()).value(); }
  v1::WorkerReport Finish() {
    Work();
    do Call();
    while (!outbox.all_received());
    v1::WorkerReport report;
    tally.Report(0, {}, report);
    return report;
  }
};

RC_GTEST_PROP(OutboxTest, EachJobCountsOnceThroughLostAnswersAndRestarts, ()) {
  Line line;
  const bool history_fails = *rc::gen::arbitrary<bool>();
  for (int steps = *rc::gen::inRange(0, 200); steps > 0; --steps) {
    const int step = *rc::gen::resize(100, rc::gen::inRange(0, 10));
    if (step < 3) line.Work();
    if (step >= 2 && step < 7) line.Call(/*answered=*/step < 6);
    if (step == 7) line.Store();
    if (step == 9 && history_fails) line.stored = {};
    if (step >= 8) line.tally = line.stored;
  }
  const v1::WorkerReport report = line.Finish();
  RC_ASSERT(report.jobs() + report.lost_records() == line.jobs);
  RC_ASSERT(history_fails || report.lost_records() == 0U);
}

TEST(OutboxTest, WithNobodyAnsweringFiguresMergeAndNoneIsLost) {
  Line line;
  for (int i = 0; i < 10'000; ++i) {
    line.Work();
    v1::SyncRequest unanswered;
    line.outbox.Fill(unanswered);
  }
  EXPECT_EQ(line.outbox.Unstored().size(), 2U);
  EXPECT_EQ(line.Finish().jobs(), 10'001U);
}

TEST(OutboxTest, WhatWasNeverStoredAndIsNoLongerKeptCountsAsLost) {
  Line line;
  for (size_t i = 0; i < Outbox::kMostKept + 40; ++i) {
    line.Work();
    line.Call();
  }
  line.tally = {};
  const v1::WorkerReport report = line.Finish();
  EXPECT_EQ(report.jobs(), Outbox::kMostKept);
  EXPECT_EQ(report.lost_records(), 41U);
}

}  // namespace
}  // namespace gpulane
