#pragma once

#include <cstdint>
#include <vector>

#include "common/abi/channel.h"
#include "common/base/status.h"
#include "common/reports/histogram.h"

namespace gpulane {
namespace v1 {
class Detail;
class Distribution;
class Histogram;
class Interval;
class JobTimes;
class SlowJob;
class WorkerReport;
}  // namespace v1

// What a run of jobs experienced, in a form that merges. report.proto explains the fields.
struct JobStats {
  uint64_t span_ns = 0;
  uint64_t dropped = 0;
  uint64_t unfinished = 0;
  uint64_t deadline_misses = 0;
  uint64_t longest_miss_streak = 0;
  uint64_t lost_records = 0;
  uint64_t clock_error_ns = 0;
  Histogram queue_delay;
  Histogram run_time;
  Histogram latency;
  uint64_t gated_ns = 0;
  uint64_t expired_holds = 0;
  bool bursts = false;
  uint64_t launches = 0;
  abi::Sums sums_ns = {};
  uint64_t reference_ns = 0;
  struct Stream {
    Histogram queue_delay;
    Histogram run_time;
    Histogram latency;
    bool operator==(const Stream&) const = default;
  };
  std::vector<Stream> streams;
  // Realtime. The slowest first.
  static constexpr size_t kMostSlow = 3;
  std::vector<abi::JobRecord> slowest;

  void NoteIfSlow(const abi::JobRecord& job);
  void Merge(const JobStats& other);
  // Merges the same worker's next figures. Once a program marks its jobs, its bursts do not count.
  void Extend(const JobStats& later);
  // What has come since it was `earlier`. The streak and the clock error stay those of the whole,
  // and it has no slowest jobs.
  JobStats Since(const JobStats& earlier) const;
  // The jobs that it accounts for, in one way or another.
  uint64_t Accounted() const { return latency.count() + dropped + unfinished + lost_records; }
  bool empty() const { return *this == JobStats(); }
  bool operator==(const JobStats&) const = default;
};

void ToInterval(const JobStats& stats, v1::Interval& interval);
absl::StatusOr<JobStats> FromInterval(const v1::Interval& interval);

// Fills in the report's figures.
void Summarize(const JobStats& stats, v1::WorkerReport& report);
void Summarize(const Histogram& histogram, v1::Distribution& distribution);
void AddHistograms(const JobStats& stats, v1::Detail& detail);

void ToProto(const Histogram& histogram, v1::Histogram& proto);
absl::StatusOr<Histogram> FromProto(const v1::Histogram& proto);

// Whether its five times follow one another.
bool InOrder(const abi::JobRecord& job);
void ToProto(const abi::JobRecord& job, v1::JobTimes& times);
// Splits its latency into parts.
void Explain(const v1::JobTimes& times, v1::SlowJob& slow);

}  // namespace gpulane
