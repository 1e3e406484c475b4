#include "worker/supervisor/session/record_folder.h"

#include <algorithm>
#include <utility>

#include "common/abi/clock.h"

namespace gpulane {

void RecordFolder::Add(const abi::JobRecord& record, int64_t measure_from_ns) {
  const bool part = (record.flags & abi::JobRecord::kPart) != 0;
  if (record.due_ns < 0 || std::max(record.due_ns, record.observed_ns) > NowNs())
    return AddLost(part ? 0 : 1);
  if (record.dropped > 0) {
    interval_.dropped += record.dropped;
    interval_.deadline_misses += record.dropped;
    unplaced_drops_ += record.dropped;
    Cover(record.due_ns, measure_from_ns);
    return;
  }
  if (!InOrder(record)) return AddLost(part ? 0 : 1);
  if (recorder_ != nullptr) recorder_->AddJob(record);
  if (const uint32_t number = record.flags >> abi::JobRecord::kStreamShift;
      number > 0 && number <= abi::kMostStreams) {
    if (interval_.streams.size() < number) interval_.streams.resize(number);
    JobStats::Stream& stream = interval_.streams[number - 1];
    stream.queue_delay.Add(record.started_ns - record.due_ns);
    stream.run_time.Add(record.finished_ns - record.started_ns);
    stream.latency.Add(record.observed_ns - record.due_ns);
  }
  if (part) return;
  if ((record.flags & abi::JobRecord::kBurst) != 0) {
    if (!bursts_) return;
  } else if (std::exchange(bursts_, false)) {
    interval_ = {};
    covered_until_ns_ = 0;
    streak_ = 0;
  }
  const int64_t latency_ns = record.observed_ns - record.due_ns;
  if ((record.flags & abi::JobRecord::kStartUnknown) == 0) {
    interval_.queue_delay.Add(record.started_ns - record.due_ns);
    interval_.run_time.Add(record.finished_ns - record.started_ns);
  }
  interval_.latency.Add(latency_ns);
  if (realtime_) interval_.NoteIfSlow(record);
  interval_.clock_error_ns = std::max<uint64_t>(interval_.clock_error_ns, record.clock_error_ns);
  Cover(record.observed_ns, measure_from_ns);

  const uint64_t dropped_before = std::min(record.index - next_index_, unplaced_drops_);
  unplaced_drops_ -= dropped_before;
  next_index_ = record.index + 1;
  ExtendStreak(dropped_before);
  if (deadline_ns_ > 0 && latency_ns > deadline_ns_) {
    ++interval_.deadline_misses;
    ExtendStreak(1);
  } else {
    streak_ = 0;
  }
}

void RecordFolder::AddLaunches(uint64_t launches, int64_t since_ns, int64_t now_ns) {
  interval_.launches += launches;
  if (launches > 0 || covered_until_ns_ != 0) Cover(now_ns, since_ns);
}

void RecordFolder::EndProcess(uint64_t unfinished) {
  interval_.unfinished += unfinished;
  if (deadline_ns_ == 0) return;
  interval_.deadline_misses += unfinished;
  const uint64_t misses = unfinished + std::exchange(unplaced_drops_, 0);
  next_index_ += misses;
  ExtendStreak(misses);
}

// Spans end with a job, not with the clock, so that throughput has no rounding error.
void RecordFolder::Cover(int64_t time_ns, int64_t measure_from_ns) {
  if (covered_until_ns_ == 0) covered_until_ns_ = measure_from_ns;
  if (time_ns <= covered_until_ns_) return;
  interval_.span_ns += time_ns - covered_until_ns_;
  covered_until_ns_ = time_ns;
}

void RecordFolder::ExtendStreak(uint64_t misses) {
  if (misses == 0) return;
  streak_ += misses;
  interval_.longest_miss_streak = std::max(interval_.longest_miss_streak, streak_);
}

JobStats RecordFolder::TakeInterval() {
  interval_.bursts = bursts_;
  total_.Extend(interval_);
  return std::exchange(interval_, {});
}

}  // namespace gpulane
