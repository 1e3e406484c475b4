#include "worker/preload/bursts.h"

#include <algorithm>

#include "common/abi/clock.h"

namespace gpulane::preload {
namespace {

constexpr int64_t kIdleToEndNs = 100 * kMicrosecond;
// Timing a start costs a microsecond, so of short bursts only some are timed.
constexpr int64_t kShortBurstNs = 100 * kMicrosecond;
constexpr uint64_t kTimeEvery = 8;
// In a steady loop, too few for them to make its p99.
constexpr uint64_t kSteadyTimeEvery = 127;
constexpr uint64_t kSteadyAfter = 64;
// Between closer bursts the gate stays closed, and it is for the agent's thread to open it.
constexpr int64_t kApartNs = Hold::kShortGapNs + 50 * kMicrosecond;
// The most by which an end is seen late, if the program waits for it only sometimes.
constexpr int64_t kLongestUnaskedNs = 2 * kMillisecond;
// If nobody has looked for this long, the process was suspended, and the burst's end is not known.
constexpr int64_t kSuspensionNs = 500 * kMillisecond;

}  // namespace

CUevent Bursts::Launch(int64_t now_ns, Context& context, const LaunchTrail& launch, bool copy) {
  if (idle_ns_ != 0) SeenIdle(now_ns);
  idle_ns_ = 0;
  busy_ns_ = now_ns;
  if (open()) {
    launches_ = {launches_.signature + launch.signature, launches_.large + launch.large};
    if (!waited_.load(std::memory_order_relaxed)) launching_until_ns_ = now_ns;
    return nullptr;
  }
  open_.store(true, std::memory_order_relaxed);
  if (now_ns - (due_ns_ + last_length_ns_) < kApartNs) plain_in_a_row_ = 0;
  due_ns_ = launching_until_ns_ = now_ns;
  launches_ = launch;
  waited_.store(false, std::memory_order_relaxed);
  agent_.hold.Begin(now_ns, now_ns);
  const bool timed = (count_++ % (Steady(now_ns) ? kSteadyTimeEvery : kTimeEvery) == 0 ||
                      last_length_ns_ >= kShortBurstNs ||
                      (launch.large > 0 && !copy && !agent_.membership.bulk())) &&
                     !agent_.membership.channel().marks_jobs.load(std::memory_order_relaxed);
  context_ = &context;
  start_ = timed ? context.TakeEvent() : nullptr;
  return start_;
}

bool Bursts::EndIsAwaited(int64_t now_ns) const {
  return last_awaited_ && waited_.load(std::memory_order_relaxed) && !agent_.membership.bulk() &&
         now_ns - due_ns_ < std::min(2 * last_length_ns_, kLongestUnaskedNs) + kShortBurstNs;
}

bool Bursts::Steady(int64_t now_ns) const {
  return plain_in_a_row_ >= kSteadyAfter &&
         (!open() || (!large() && now_ns - due_ns_ < kShortBurstNs));
}

void Bursts::SeenIdle(int64_t now_ns) {
  if (!open()) return;
  if (idle_ns_ == 0) idle_ns_ = now_ns;
  if (now_ns - idle_ns_ >= kIdleToEndNs) End(now_ns, /*awaited=*/false);
}

void Bursts::Finished(int64_t now_ns) {
  if (!open()) return;
  if (idle_ns_ == 0) idle_ns_ = now_ns;
  End(now_ns, /*awaited=*/idle_ns_ == now_ns);
}

void Bursts::End(int64_t now_ns, bool awaited) {
  const Closure closure = agent_.hold.End(now_ns, idle_ns_);
  const int64_t end_ns = std::max(idle_ns_, due_ns_);
  const int64_t error_ns = awaited ? 0 : std::max<int64_t>(end_ns - busy_ns_, 0);
  last_length_ns_ = end_ns - due_ns_;
  last_awaited_ = awaited;
  const bool plain = awaited && launches_.large == 0 && last_length_ns_ < kShortBurstNs;
  plain_in_a_row_ = plain ? plain_in_a_row_ + 1 : 0;
  // The list is bounded, in case the thread that takes them has been held up.
  if (error_ns < kSuspensionNs && ended_.size() < abi::Channel::Ring::kCapacity * 4) {
    ended_.push_back({{.due_ns = due_ns_,
                       .submitted_ns = due_ns_,
                       .started_ns = due_ns_,
                       .finished_ns = end_ns,
                       .observed_ns = end_ns,
                       .clock_error_ns = error_ns,
                       .flags = abi::JobRecord::kBurst,
                       .signature = launches_.signature,
                       .launching_until_ns = launching_until_ns_},
                      context_,
                      start_,
                      launches_.large,
                      closure});
  } else {
    context_->GiveBack(start_);
    agent_.membership.CountLost();
  }
  idle_ns_ = 0;
  open_.store(false, std::memory_order_relaxed);
}

std::vector<Bursts::Ended> Bursts::TakeEnded() {
  // A copy, so that the program's threads keep the capacity and need not allocate.
  std::vector<Ended> taken = ended_;
  ended_.clear();
  return taken;
}

void Bursts::Record(const Ended& burst) const {
  abi::JobRecord record = burst.record;
  const auto start = burst.start == nullptr ? std::nullopt : burst.context->TimeOf(burst.start);
  burst.context->GiveBack(burst.start);
  if (start) {
    record.started_ns = std::clamp(start->ns, record.due_ns, record.finished_ns);
    record.clock_error_ns = std::max(record.clock_error_ns,
                                     std::min(start->error_ns, record.finished_ns - record.due_ns));
    agent_.membership.NoteNeighbours(burst.closure, burst.large_launches, record);
  } else {
    record.flags |= abi::JobRecord::kStartUnknown;
  }
  if (!agent_.membership.channel().marks_jobs) agent_.membership.Push(record);
}

}  // namespace gpulane::preload
