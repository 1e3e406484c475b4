#pragma once

#include <cstdint>
#include <deque>

#include "common/reports/job_stats.h"
#include "gpulane/v1/session.pb.h"

namespace gpulane {

// A worker's figures until a coordinator has stored them, so that the next can be sent what the
// last took with it. While none answers they merge, in bounded space. Not thread-safe.
class Outbox {
 public:
  // Beyond this the oldest are dropped, and count as lost unless they are stored after all.
  static constexpr size_t kMostKept = 256;

  void Add(const JobStats& figures) { uncut_.Extend(figures); }
  // Adds the first interval that the coordinator lacks, if there is one.
  void Fill(v1::SyncRequest& request);
  void Acknowledge(const v1::Orders& orders);

  // Whether the coordinator lacks an interval that has been sent before.
  bool behind() const { return !kept_.empty() && received_ < sequence_; }
  bool all_received() const { return !behind() && uncut_.empty(); }
  // The jobs that all its figures so far account for.
  uint64_t jobs() const { return jobs_cut_ + uncut_.Accounted(); }
  // All that is not known to be stored.
  const std::deque<v1::Interval>& Unstored();

 private:
  void Cut();

  JobStats uncut_;
  std::deque<v1::Interval> kept_;
  uint64_t sequence_ = 0;
  uint64_t received_ = 0;
  uint64_t jobs_cut_ = 0;
};

}  // namespace gpulane
