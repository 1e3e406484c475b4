#include "worker/supervisor/session/outbox.h"

#include <algorithm>
#include <utility>

namespace gpulane {

void Outbox::Cut() {
  if (uncut_.empty()) return;
  if (kept_.size() == kMostKept) kept_.pop_front();
  v1::Interval& interval = kept_.emplace_back();
  ToInterval(uncut_, interval);
  interval.set_sequence(++sequence_);
  interval.set_jobs_before(jobs_cut_);
  jobs_cut_ += std::exchange(uncut_, {}).Accounted();
}

void Outbox::Fill(v1::SyncRequest& request) {
  if (!behind()) Cut();
  if (!behind()) return;
  request.set_oldest_kept(kept_.front().sequence());
  *request.mutable_interval() =
      *std::ranges::upper_bound(kept_, received_, {}, &v1::Interval::sequence);
}

void Outbox::Acknowledge(const v1::Orders& orders) {
  received_ = orders.received_sequence();
  while (!kept_.empty() && kept_.front().sequence() <= orders.stored_sequence()) kept_.pop_front();
}

const std::deque<v1::Interval>& Outbox::Unstored() {
  Cut();
  return kept_;
}

}  // namespace gpulane
