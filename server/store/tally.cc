#include "server/store/tally.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace gpulane {
namespace {

using Peaks = google::protobuf::RepeatedPtrField<v1::Snapshot::Peak>;

constexpr size_t kMostLapses = 8;
constexpr int kMostPeaks = 16;
constexpr int kMostSlowJobs = 24;

using SlowJobs = google::protobuf::RepeatedPtrField<v1::Snapshot::Slow>;

void AddPeak(Peaks& peaks, uint64_t value, int64_t now_ns) {
  if (value == 0) return;
  while (!peaks.empty() && peaks.rbegin()->value() <= value) peaks.RemoveLast();
  // When full, the last peak stands for this lower one too.
  if (peaks.size() < kMostPeaks) peaks.Add()->set_value(value);
  peaks.rbegin()->set_time_ns(now_ns);
}

uint64_t PeakAfter(const Peaks& peaks, int64_t from_ns) {
  const auto peak =
      std::ranges::find_if(peaks, [&](const auto& one) { return one.time_ns() > from_ns; });
  return peak == peaks.end() ? 0 : peak->value();
}

int64_t LatencyOf(const v1::Snapshot::Slow& job) {
  return job.times().observed_ns() - job.times().due_ns();
}

// A job is dropped once enough later ones are slower, since no report could then show it. When
// full, one from the middle goes, which leaves both the slowest and the latest.
void AddSlowJobs(SlowJobs& kept, const JobStats& stats, int64_t now_ns) {
  for (const abi::JobRecord& job : stats.slowest | std::views::reverse) {
    v1::Snapshot::Slow& added = *kept.Add();
    added.set_time_ns(now_ns);
    ToProto(job, *added.mutable_times());
  }
  for (auto job = kept.begin(); job != kept.end();) {
    const auto slower = std::count_if(job + 1, kept.end(), [&](const auto& later) {
      return LatencyOf(later) >= LatencyOf(*job);
    });
    job = std::cmp_less(slower, JobStats::kMostSlow) ? job + 1 : kept.erase(job);
  }
  while (kept.size() > kMostSlowJobs)
    kept.erase(std::min_element(
        kept.begin(), kept.begin() + kMostSlowJobs / 2,
        [](const auto& one, const auto& other) { return LatencyOf(one) < LatencyOf(other); }));
}

void ReportSlowJobs(const SlowJobs& kept, int64_t from_ns, v1::WorkerReport& report) {
  std::vector<const v1::Snapshot::Slow*> jobs;
  for (const v1::Snapshot::Slow& job : kept) {
    if (job.time_ns() > from_ns) jobs.push_back(&job);
  }
  std::ranges::sort(jobs, std::greater(), [](const auto* job) { return LatencyOf(*job); });
  jobs.resize(std::min(jobs.size(), JobStats::kMostSlow));
  for (const v1::Snapshot::Slow* job : jobs) {
    v1::SlowJob& slow = *report.add_slowest();
    Explain(job->times(), slow);
    slow.set_on_device(job->on_device());
    slow.set_on_device_job_us(static_cast<double>(job->on_device_job_ns()) / 1e3);
  }
}

}  // namespace

absl::StatusOr<Tally> Tally::FromSnapshot(std::string_view bytes) {
  Tally tally;
  if (!tally.rest_.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    return absl::DataLossError("a snapshot is damaged");
  ASSIGN_OR_RETURN(tally.total_, FromInterval(tally.rest_.total()));
  tally.sequence_ = tally.rest_.total().sequence();
  tally.accounted_ = tally.rest_.total().jobs_before();
  tally.rest_.clear_total();
  return tally;
}

std::string Tally::ToSnapshot() const {
  v1::Snapshot snapshot = rest_;
  ToInterval(total_, *snapshot.mutable_total());
  snapshot.mutable_total()->set_sequence(sequence_);
  snapshot.mutable_total()->set_jobs_before(accounted_);
  return snapshot.SerializeAsString();
}

bool Tally::Add(int64_t now_ns, const v1::Interval& interval, const JobStats& stats,
                uint64_t oldest_kept) {
  const bool earlier_ones_will_come =
      oldest_kept != 0 && interval.sequence() > std::max(oldest_kept, sequence_ + 1);
  if (interval.sequence() <= sequence_ || earlier_ones_will_come) return false;
  sequence_ = interval.sequence();
  if (total_.bursts && !stats.bursts) {
    rest_.clear_miss_streaks();
    rest_.clear_clock_errors();
    rest_.clear_slow_jobs();
  }
  total_.Extend(stats);
  total_.slowest.clear();
  AddSlowJobs(*rest_.mutable_slow_jobs(), stats, now_ns);
  CountMissing(interval.jobs_before());
  accounted_ += stats.Accounted();
  rest_.set_time_ns(now_ns);
  AddPeak(*rest_.mutable_miss_streaks(), stats.longest_miss_streak, now_ns);
  AddPeak(*rest_.mutable_clock_errors(), stats.clock_error_ns, now_ns);
  return true;
}

void Tally::CountMissing(uint64_t jobs) {
  if (jobs <= accounted_) return;
  total_.lost_records += jobs - accounted_;
  accounted_ = jobs;
}

void Tally::NoteLapses(int64_t now_ns, const std::vector<std::string>& causes) {
  auto& lapses = *rest_.mutable_lapses();
  for (const std::string& cause : causes) lapses[cause] = now_ns;
  while (lapses.size() > kMostLapses) {
    lapses.erase(std::min_element(lapses.begin(), lapses.end(), [](auto& one, auto& other) {
      return one.second < other.second;
    }));
  }
}

void Tally::NoteDelayCause(int64_t now_ns, const std::string& cause) {
  rest_.set_delay_cause(cause);
  rest_.set_delay_cause_ns(now_ns);
}

void Tally::Reconsider(int64_t from_ns, const std::function<void(v1::Snapshot::Slow&)>& blame) {
  for (v1::Snapshot::Slow& job : *rest_.mutable_slow_jobs()) {
    if (job.time_ns() > from_ns) blame(job);
  }
}

void Tally::Clear() {
  total_ = {};
  rest_.Clear();
}

JobStats Tally::Report(int64_t from_ns, const Tally& earlier, v1::WorkerReport& report) const {
  JobStats stats =
      total_.Since(time_ns() > from_ns || total_.span_ns == 0 ? earlier.total_ : total_);
  stats.longest_miss_streak = PeakAfter(rest_.miss_streaks(), from_ns);
  stats.clock_error_ns = PeakAfter(rest_.clock_errors(), from_ns);
  Summarize(stats, report);
  report.clear_slowest();
  ReportSlowJobs(rest_.slow_jobs(), from_ns, report);
  std::set<std::string> causes;
  for (const auto& [cause, last_ns] : rest_.lapses()) {
    if (last_ns > from_ns) causes.insert(cause);
  }
  report.mutable_not_in_force()->Add(causes.begin(), causes.end());
  if (rest_.delay_cause_ns() > from_ns) report.set_delay_cause(rest_.delay_cause());
  return stats;
}

}  // namespace gpulane
