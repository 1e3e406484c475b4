#include "common/job_stats.h"

#include <algorithm>

#include "gpulane/v1/report.pb.h"
#include "gpulane/v1/session.pb.h"

namespace gpulane {
namespace {

double Microseconds(uint64_t ns) { return static_cast<double>(ns) / 1e3; }

void ToProto(const Histogram& histogram, v1::Histogram& proto) {
  for (const Histogram::Bucket& bucket : histogram.buckets()) {
    proto.add_buckets(bucket.index);
    proto.add_counts(bucket.count);
  }
  proto.set_max_ns(histogram.max_ns());
}

absl::StatusOr<Histogram> FromProto(const v1::Histogram& proto) {
  std::optional<Histogram> histogram;
  if (proto.buckets_size() == proto.counts_size()) {
    std::vector<Histogram::Bucket> buckets;
    buckets.reserve(proto.buckets_size());
    for (int i = 0; i < proto.buckets_size(); ++i) {
      buckets.push_back({proto.buckets(i), proto.counts(i)});
    }
    histogram = Histogram::FromBuckets(std::move(buckets), proto.max_ns());
  }
  if (!histogram) return Invalid("a histogram is malformed; see gpulane.v1.Histogram");
  return *std::move(histogram);
}

void Summarize(const Histogram& histogram, v1::Distribution& distribution) {
  distribution.set_count(histogram.count());
  if (const auto ns = histogram.QuantileNs(500)) distribution.set_p50_us(Microseconds(*ns));
  if (const auto ns = histogram.QuantileNs(990)) distribution.set_p99_us(Microseconds(*ns));
  if (const auto ns = histogram.QuantileNs(999)) distribution.set_p999_us(Microseconds(*ns));
  if (histogram.count() > 0) distribution.set_max_us(Microseconds(histogram.max_ns()));
}

}  // namespace

void JobStats::Merge(const JobStats& other) {
  span_ns += other.span_ns;
  dropped += other.dropped;
  unfinished += other.unfinished;
  deadline_misses += other.deadline_misses;
  longest_miss_streak = std::max(longest_miss_streak, other.longest_miss_streak);
  lost_records += other.lost_records;
  clock_error_ns = std::max(clock_error_ns, other.clock_error_ns);
  gated_ns += other.gated_ns;
  expired_holds += other.expired_holds;
  bursts = bursts || other.bursts;
  launches += other.launches;
  queue_delay.Merge(other.queue_delay);
  run_time.Merge(other.run_time);
  latency.Merge(other.latency);
}

void JobStats::Extend(const JobStats& later) {
  if (bursts && !later.bursts && later.span_ns > 0) *this = {};
  Merge(later);
}

JobStats JobStats::Since(const JobStats& earlier) const {
  if (earlier.bursts && !bursts) return *this;
  const auto added = [&](uint64_t JobStats::* count) {
    return this->*count - std::min(earlier.*count, this->*count);
  };
  return {.span_ns = added(&JobStats::span_ns),
          .dropped = added(&JobStats::dropped),
          .unfinished = added(&JobStats::unfinished),
          .deadline_misses = added(&JobStats::deadline_misses),
          .longest_miss_streak = longest_miss_streak,
          .lost_records = added(&JobStats::lost_records),
          .clock_error_ns = clock_error_ns,
          .queue_delay = queue_delay.Since(earlier.queue_delay),
          .run_time = run_time.Since(earlier.run_time),
          .latency = latency.Since(earlier.latency),
          .gated_ns = added(&JobStats::gated_ns),
          .expired_holds = added(&JobStats::expired_holds),
          .bursts = bursts,
          .launches = added(&JobStats::launches)};
}

void ToInterval(const JobStats& stats, v1::Interval& interval) {
  interval.set_span_ns(stats.span_ns);
  interval.set_dropped(stats.dropped);
  interval.set_unfinished(stats.unfinished);
  interval.set_deadline_misses(stats.deadline_misses);
  interval.set_longest_miss_streak(stats.longest_miss_streak);
  interval.set_lost_records(stats.lost_records);
  interval.set_clock_error_ns(stats.clock_error_ns);
  interval.set_gated_ns(stats.gated_ns);
  interval.set_expired_holds(stats.expired_holds);
  interval.set_unit(stats.bursts ? v1::BURST : v1::JOB);
  interval.set_launches(stats.launches);
  ToProto(stats.queue_delay, *interval.mutable_queue_delay());
  ToProto(stats.run_time, *interval.mutable_run_time());
  ToProto(stats.latency, *interval.mutable_latency());
}

absl::StatusOr<JobStats> FromInterval(const v1::Interval& interval) {
  // Thirty years, which leaves room for sums.
  if (interval.span_ns() > uint64_t{1} << 60) return Invalid("an interval is too long");
  JobStats stats{.span_ns = interval.span_ns(),
                 .dropped = interval.dropped(),
                 .unfinished = interval.unfinished(),
                 .deadline_misses = interval.deadline_misses(),
                 .longest_miss_streak = interval.longest_miss_streak(),
                 .lost_records = interval.lost_records(),
                 .clock_error_ns = interval.clock_error_ns(),
                 .gated_ns = interval.gated_ns(),
                 .expired_holds = interval.expired_holds(),
                 .bursts = interval.unit() == v1::BURST,
                 .launches = interval.launches()};
  ASSIGN_OR_RETURN(stats.queue_delay, FromProto(interval.queue_delay()));
  ASSIGN_OR_RETURN(stats.run_time, FromProto(interval.run_time()));
  ASSIGN_OR_RETURN(stats.latency, FromProto(interval.latency()));
  return stats;
}

void Summarize(const JobStats& stats, v1::WorkerReport& report) {
  const uint64_t jobs = stats.latency.count();
  const double seconds = static_cast<double>(stats.span_ns) / 1e9;
  report.set_jobs(jobs);
  report.set_dropped(stats.dropped);
  report.set_unfinished(stats.unfinished);
  report.set_deadline_misses(stats.deadline_misses);
  report.set_longest_miss_streak(stats.longest_miss_streak);
  report.set_lost_records(stats.lost_records);
  report.set_seconds(seconds);
  report.set_jobs_per_second(seconds > 0 ? static_cast<double>(jobs) / seconds : 0);
  report.set_clock_error_us(Microseconds(stats.clock_error_ns));
  report.set_gated_seconds(static_cast<double>(stats.gated_ns) / 1e9);
  report.set_expired_holds(stats.expired_holds);
  report.set_unit(stats.bursts ? v1::BURST : v1::JOB);
  report.set_launches(stats.launches);
  report.set_launches_per_second(seconds > 0 ? static_cast<double>(stats.launches) / seconds : 0);
  Summarize(stats.queue_delay, *report.mutable_queue_delay());
  Summarize(stats.run_time, *report.mutable_run_time());
  Summarize(stats.latency, *report.mutable_latency());
}

}  // namespace gpulane
