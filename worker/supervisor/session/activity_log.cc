#include "worker/supervisor/session/activity_log.h"

#include <algorithm>

#include "common/abi/clock.h"
#include "common/reports/job_stats.h"
#include "common/wire/others.h"

namespace gpulane {
namespace {

// Well within the largest request.
constexpr size_t kPerPiece = 10'000;
// For records to come from the job process.
constexpr int64_t kSettleNs = 50 * kMillisecond;
constexpr int64_t kLongestGapNs = 5 * kMillisecond;

void Extend(v1::BusySpan& span, int64_t end_ns, int64_t busy_ns, int64_t length_ns) {
  span.set_end_ns(std::max(span.end_ns(), end_ns));
  span.set_busy_ns(std::min(span.busy_ns() + busy_ns, span.end_ns() - span.begin_ns()));
  span.set_longest_ns(std::max(span.longest_ns(), length_ns));
}

// Makes room, and keeps both the sum of the busy times and the places of the longest.
void JoinLeastBusy(std::vector<v1::BusySpan>& spans) {
  const auto of_pair = [](auto first) { return first[0].busy_ns() + first[1].busy_ns(); };
  auto least = spans.begin();
  for (auto first = least; first + 1 != spans.end(); ++first) {
    if (of_pair(first) < of_pair(least)) least = first;
  }
  least->set_begin_ns(std::min(least->begin_ns(), least[1].begin_ns()));
  Extend(*least, least[1].end_ns(), least[1].busy_ns(), least[1].longest_ns());
  spans.erase(least + 1);
}

}  // namespace

void ActivityLog::AddJob(const abi::JobRecord& job) {
  const MutexLock lock(mutex_);
  streams_ = std::clamp(job.flags >> abi::JobRecord::kStreamShift, streams_, abi::kMostStreams);
  if ((job.flags & abi::JobRecord::kPart) == 0)
    AddBusy(job.started_ns, job.finished_ns, job.finished_ns - job.started_ns, job.device());
  if (v1::Tracks* tracks = RoomAt(job.observed_ns)) ToProto(job, *tracks->add_jobs());
}

void ActivityLog::AddWorking(int64_t begin_ns, int64_t end_ns, int64_t span_ns, uint32_t device) {
  const MutexLock lock(mutex_);
  AddBusy(begin_ns, end_ns, std::max<int64_t>(span_ns, 0), device);
}

void ActivityLog::AddHolds(const abi::HoldLog& log, uint32_t device) {
  const MutexLock lock(mutex_);
  std::vector<std::pair<int64_t, int64_t>> holds;
  log.Read(holds_read_[device],
           [&](int64_t closed_ns, int64_t opened_ns) { holds.emplace_back(closed_ns, opened_ns); });
  for (const auto& [closed_ns, opened_ns] : holds) {
    v1::Tracks* tracks = 0 < closed_ns && closed_ns <= opened_ns ? RoomAt(opened_ns) : nullptr;
    if (tracks == nullptr) continue;
    v1::GateHold& hold = *tracks->add_holds();
    hold.set_closed_ns(closed_ns);
    hold.set_opened_ns(opened_ns);
    hold.set_device(device);
  }
}

void ActivityLog::AddBusy(int64_t begin_ns, int64_t end_ns, int64_t length_ns, uint32_t device) {
  std::vector<v1::BusySpan>& spans = spans_[std::max(device, 1U) - 1];
  const auto continues = [&](const v1::BusySpan& last) {
    return begin_ns - last.end_ns() <= kLongestGapNs && begin_ns >= last.begin_ns() &&
           length_ns / 4 <= last.longest_ns() && last.longest_ns() / 4 <= length_ns;
  };
  if (spans.empty() || !continues(spans.back())) {
    if (spans.size() == kMostSpans) JoinLeastBusy(spans);
    spans.emplace_back().set_begin_ns(begin_ns);
  }
  Extend(spans.back(), end_ns, end_ns - begin_ns, length_ns);
}

v1::Tracks* ActivityLog::RoomAt(int64_t time_ns) {
  if (closed_ || time_ns < begin_ns_ || time_ns > end_ns_) return nullptr;
  if (traced_ == kMostTraced) {
    pieces_.back().set_left_out(pieces_.back().left_out() + 1);
    return nullptr;
  }
  if (++traced_ % kPerPiece == 0) pieces_.emplace_back();
  return &pieces_.back();
}

void ActivityLog::Fill(v1::SyncRequest& request, int64_t now_ns) {
  const MutexLock lock(mutex_);
  for (const auto& [part, spans] : std::exchange(spans_, {}))
    EnsurePart(request, part).mutable_busy()->Add(spans.begin(), spans.end());
  closed_ = closed_ || now_ns > end_ns_ + kSettleNs || request.state() == v1::ENDED;
  if (pieces_.size() <= (closed_ ? 0 : 1)) return;
  v1::TracePiece& piece = *request.mutable_trace();
  piece.set_end_ns(end_ns_);
  piece.set_number(pieces_sent_);
  piece.set_last(pieces_.size() == 1);
  *piece.mutable_tracks() = pieces_.front();
  piece.mutable_tracks()->set_streams(streams_);
}

void ActivityLog::Follow(const v1::SyncRequest& request, const v1::Orders& orders) {
  const MutexLock lock(mutex_);
  if (request.has_trace()) {
    pieces_.pop_front();
    ++pieces_sent_;
  }
  if (orders.trace_end_ns() == end_ns_) return;
  begin_ns_ = orders.trace_begin_ns();
  end_ns_ = orders.trace_end_ns();
  closed_ = end_ns_ == 0;
  traced_ = pieces_sent_ = 0;
  pieces_.assign(closed_ ? 0 : 1, {});
}

bool ActivityLog::behind() const {
  const MutexLock lock(mutex_);
  return pieces_.size() > (closed_ ? 0 : 1);
}

}  // namespace gpulane
