#include "worker/preload/traffic.h"

#include <algorithm>
#include <cmath>

#include "common/abi/clock.h"
#include "worker/agent/mechanisms/pause.h"
#include "worker/driver/device.h"

namespace gpulane::preload {
namespace {

using cuda::Api;

// A wait costs a few microseconds even at an open gate.
constexpr int64_t kWaitSpacingNs = 200 * kMicrosecond;
// A launch that takes this long may have waited for room in the GPU's queue, or for a copy.
constexpr int64_t kBlockedNs = 100 * kMicrosecond;

bool Covers(abi::GateLevel level, bool copy) {
  return level >= (copy ? abi::kCopiesGated : abi::kAllGated);
}

pthread_t ThreadOf(CUstream stream) { return stream == CU_STREAM_PER_THREAD ? pthread_self() : 0; }

// Null if none can be had. One that takes no time is cheaper to record.
cuda::Event MakeTail() {
  CUevent event = nullptr;
  Api().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  return cuda::Event(event);
}

void NoteWidth(abi::Member& self, const Traffic::Work& work) {
  const auto width = static_cast<uint32_t>(std::min<uint64_t>(work.sms, UINT32_MAX));
  if (!work.copy && width > self.widest_sms.load(std::memory_order_relaxed))
    self.widest_sms = width;
}

}  // namespace

bool Traffic::Track::Is(CUstream other) const {
  return stream == other && thread == ThreadOf(other);
}

Traffic::Traffic(Agent& agent) : agent_(agent), pacer_(kWaitSpacingNs) { agent.SetWatcher(this); }

bool Traffic::CopiesYield() const {
  const abi::Channel& channel = agent_.membership.channel();
  return channel.slices.load().copy_us > 0 && !channel.gate_copies;
}

bool Traffic::Cuts(bool copies) const {
  const Membership& membership = agent_.membership;
  return membership.bulk() && !(copies && CopiesYield()) &&
         Covers(membership.gate_level(), /*copy=*/true);
}

// Asking the driver about a capture also shows up a bad stream, or a context that has died. A
// default stream of the first context is spared that until a capture begins, a launch fails or the
// process is ending.
Context* Traffic::ContextFor(CUstream stream, const Work& work) {
  Context* known = agent_.contexts.CurrentIfFirst();
  const bool spared = known != nullptr && !must_ask_ && agent_.ending() == Agent::Ending::kNone &&
                      (stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD);
  if (!spared && Capturing(stream)) {
    if (work.collective) graphs_have_collectives_ = true;
    return nullptr;
  }
  return known != nullptr ? known : agent_.contexts.Current();
}

Traffic::Track& Traffic::TrackOf(Context& context, CUstream stream) {
  auto track = std::ranges::find_if(
      tracks_, [&](const Track& one) { return one.context == &context && one.Is(stream); });
  if (track == tracks_.end()) {
    track = tracks_.insert(track, {&context, stream, ThreadOf(stream)});
    if (stream == CU_STREAM_PER_THREAD) track->tail = MakeTail();
  }
  tracks_.splice(tracks_.begin(), tracks_, track);
  return *track;
}

void Traffic::HoldForPause(bool collective) {
  abi::Channel& channel = agent_.membership.channel();
  int64_t idle_since_ns = 0;
  bool passes = false;
  const auto let_go = [&] {
    const int64_t now_ns = NowNs();
    if (const bool idle = Idle(); !idle || idle_since_ns == 0) idle_since_ns = idle ? now_ns : 0;
    return passes = agent_.ending() != Agent::Ending::kNone ||
                    collectives_.MayPassPause(collective, idle_since_ns, now_ns);
  };
  while (!passes && channel.Paused()) {
    --begun_;
    WaitWhilePaused(channel, let_go);
    ++begun_;
  }
}

LaunchPacer::Decision Traffic::Pace(Track& track, const Work& work, bool collective) {
  if (collective || collectives_.used()) collectives_.NoteLaunch(collective, NowNs());
  if (!collective && !(work.long_copy && CopiesYield()))
    return pacer_.Decide(track.pace, work.what, work.size);
  track.pace.since_wait_ns = -1;  // What follows it must wait.
  // A collective's length is mostly its wait for the other ranks, and so is not learnt.
  return {.wait = collective, .length_ns = INT64_MAX};
}

void Traffic::WaitAtGate(Context& context, CUstream stream, int64_t length_ns) {
  if (context.WaitAtGate(stream, length_ns) != CUDA_ERROR_NOT_SUPPORTED) return;
  agent_.membership.ReportProblem(
      "cannot wait at the gate: the driver has no stream memory operations");
  agent_.membership.NoteUngated();
}

bool Traffic::Idle() {
  const bool launching = Launching();
  const MutexLock lock(mutex_);
  return !launching && bursts_.settled() && samples_.empty() &&
         std::ranges::all_of(tracks_,
                             [](const Track& track) { return track.level == abi::kAllGated; });
}

Traffic::GatedLaunch::GatedLaunch(Traffic& traffic, CUstream stream, const Work& work)
    : traffic_(traffic) {
  Agent& agent = traffic.agent_;
  Context* context = traffic.ContextFor(stream, work);
  if (context == nullptr) return;
  agent.BeginWork();
  // Counted first, so that a drain either waits for this launch or is seen by it.
  ++traffic.begun_;
  if (agent.membership.channel().Paused()) traffic.HoldForPause(work.collective);
  if (agent.ending() != Agent::Ending::kNone) {
    --traffic.begun_;
    late_ = agent.HoldBack();
    ++traffic.begun_;
  }
  if (!work.copy) agent.membership.self().launches.fetch_add(1, std::memory_order_relaxed);
  if (std::exchange(thread_.next_launch_is_resident, false) && !agent.membership.bulk() && !late_) {
    resident_ = true;
    return;
  }

  const Membership& membership = agent.membership;
  const bool bulk = membership.bulk();
  const bool large = bulk || work.sms > membership.channel().reserved_sms;
  LaunchTrail launch;
  launch.Add(work.what, work.size, large);
  thread_.launches.Add(work.what, work.size, large);
  NoteWidth(membership.self(), work);
  began_ns_ = NowNs();
  if (large) membership.place().NoteWork(!bulk, began_ns_);

  const bool collective = work.collective || (work.graph && traffic.graphs_have_collectives_);
  CUevent burst_start = nullptr;
  LaunchPacer::Decision decision;
  abi::GateLevel level = abi::kUngated;
  bool risen = false;
  {
    const MutexLock lock(traffic.mutex_);
    track_ = &traffic.TrackOf(*context, stream);
    ++track_->calls;
    track_->copying = work.copy;
    traffic.rhythm_.NoteLaunch(began_ns_);
    burst_start = traffic.bursts_.Launch(began_ns_, *context, launch, work.copy);
    if (bulk) {
      decision = traffic.Pace(*track_, work, collective);
      level = membership.EnterBacklog(track_->level);
      if (level < track_->fence_level) traffic.DropFence(*track_);
      risen = level > track_->level && track_->fence == nullptr;
    }
  }
  if (risen) traffic.PutFence(*track_, level);
  if ((decision.wait || risen) && Covers(level, work.copy))
    traffic.WaitAtGate(*context, stream, decision.length_ns);
  if (collective) collective_number_ = traffic.collectives_.Enter(*context, stream);
  if (burst_start != nullptr) Api().cuEventRecord(burst_start, stream);
  sample_ = decision.sample;
  if (sample_ != 0) sample_start_ = context->TakeEvent();
  if (sample_start_ != nullptr) Api().cuEventRecord(sample_start_, stream);
}

Traffic::GatedLaunch::~GatedLaunch() {
  if (resident_) --traffic_.begun_;
  if (track_ == nullptr) return;
  if (collective_number_ != 0)
    traffic_.collectives_.Leave(*track_->context, track_->stream, collective_number_);
  CUevent sample_end = sample_start_ == nullptr ? nullptr : track_->context->TakeEvent();
  if (sample_end != nullptr) Api().cuEventRecord(sample_end, track_->stream);
  if (sample_end == nullptr) track_->context->GiveBack(sample_start_);
  if (track_->tail != nullptr) Api().cuEventRecord(track_->tail.get(), track_->stream);
  if (late_) Api().cuStreamSynchronize(track_->stream);
  const MutexLock lock(traffic_.mutex_);
  if (sample_end != nullptr)
    traffic_.samples_.push_back({track_->context, sample_, sample_start_, sample_end});
  const int64_t now_ns = NowNs();
  traffic_.bursts_.SeenBusy(now_ns);
  if (now_ns - began_ns_ > kBlockedNs) {
    traffic_.bursts_.NoteWait();
    thread_.clock.Stop(began_ns_);
  }
  thread_.clock.Run(now_ns);
  track_->last = traffic_.returned_ + 1;
  traffic_.returned_.store(track_->last, std::memory_order_release);
  --track_->calls;
}

void Traffic::GatedLaunch::Follow(const Work& work) const {
  if (track_ == nullptr || late_) return;
  if (work.graph && track_->context->anchor() != nullptr)
    track_->context->anchor()->HoldUntilIdle(track_->stream);
  Linger* linger = track_->context->linger();
  if (linger == nullptr || work.copy || !traffic_.agent_.membership.preempts()) return;
  // After each single kernel, lingering would cost the host more than it saves.
  if (work.graph && traffic_.rhythm_.back_to_back()) {
    linger->After(track_->stream);
  } else if (traffic_.rhythm_.overlaps()) {
    linger->During(track_->stream);
  }
}

void Traffic::Synchronized(uint64_t mark, CUcontext context, CUstream stream) {
  const MutexLock lock(mutex_);
  rhythm_.NoteWait(NowNs());
  if (!bursts_.open()) return;
  bool busy = false;
  for (Track& track : tracks_) {
    if (track.last <= mark && track.context->handle() == context &&
        (stream == nullptr || track.Is(stream)))
      track.last = 0;
    busy = busy || track.busy();
  }
  busy ? bursts_.NoteWait() : bursts_.Finished(NowNs());
}

void Traffic::SetCapturing(CUstream origin, bool capturing) {
  const auto paused = agent_.Pause();
  if (capturing) {
    must_ask_ = true;
    captures_.emplace(origin, ThreadOf(origin));
  } else {
    captures_.erase({origin, ThreadOf(origin)});
  }
}

void Traffic::PutFence(Track& track, abi::GateLevel level) {
  CUevent fence = track.context->TakeEvent();
  if (fence == nullptr) return;
  const bool recorded = Api().cuEventRecord(fence, track.stream) == CUDA_SUCCESS;
  const MutexLock lock(mutex_);
  if (!recorded || track.fence != nullptr) return track.context->GiveBack(fence);
  track.fence = fence;
  track.fence_level = level;
}

void Traffic::DropFence(Track& track) {
  track.context->GiveBack(std::exchange(track.fence, nullptr));
  track.fence_level = abi::kUngated;
}

// Takes out of the backlog the streams whose weakly gated work has ended.
void Traffic::FollowBacklog() {
  std::vector<std::pair<Track*, CUevent>> fenced;
  MutexLock lock(mutex_);
  for (Track& track : tracks_) {
    if (!track.busy()) LeaveBacklog(track);
    if (track.fence != nullptr) fenced.emplace_back(&track, track.fence);
  }
  for (const auto& [track, fence] : fenced) {
    lock.Unlock();
    const bool passed = Api().cuEventQuery(fence) != CUDA_ERROR_NOT_READY;
    lock.Relock();
    if (!passed || track->fence != fence) continue;
    agent_.membership.MoveBacklog(track->level, track->fence_level);
    DropFence(*track);
  }
}

void Traffic::LeaveBacklog(Track& track) {
  agent_.membership.MoveBacklog(track.level, abi::kAllGated);
  DropFence(track);
}

template <typename Predicate>
void Traffic::EraseTracks(Predicate doomed) {
  std::erase_if(tracks_, [&](Track& track) {
    if (!doomed(track)) return false;
    LeaveBacklog(track);
    return true;
  });
}

Agent::Watcher::Seen Traffic::Tend() {
  // While launches keep coming, the streams need no asking, and the driver's lock is left to them.
  const uint64_t returned = returned_;
  const bool launched = std::exchange(seen_, returned) != returned;
  const bool ended = (!launched || agent_.membership.bulk()) && !Launching() && AskStreams();
  const bool sampled = ReadSamples();
  if (agent_.membership.bulk()) FollowBacklog();
  RecordBursts();
  const MutexLock lock(mutex_);
  if (!bursts_.open()) collectives_.NoteIdle();
  return {.busy = bursts_.open(),
          .progress = launched || ended || sampled,
          .large = bursts_.large(),
          .steady = bursts_.Steady(NowNs())};
}

bool Traffic::TendGate(int64_t now_ns) {
  collectives_.Tend(agent_.ending() != Agent::Ending::kNone, now_ns);
  return bursts_.open();
}

// Returns whether any stream's work has ended.
bool Traffic::AskStreams() {
  std::vector<std::pair<Track*, uint64_t>> asked;
  {
    const MutexLock lock(mutex_);
    if (!bursts_.open()) return false;
    if (bursts_.EndIsAwaited(NowNs()) && std::ranges::count_if(tracks_, &Track::busy) == 1)
      return false;
    for (Track& track : tracks_) {
      if (track.last != 0 &&
          (captures_.empty() || track.tail != nullptr || agent_.ending() != Agent::Ending::kNone))
        asked.emplace_back(&track, track.last);
    }
  }
  const int64_t asked_ns = NowNs();
  // A stream that has failed has no more work either.
  std::erase_if(asked, [](const auto& one) {
    const Track& track = *one.first;
    if (track.tail != nullptr) return Api().cuEventQuery(track.tail.get()) == CUDA_ERROR_NOT_READY;
    Api().cuCtxSetCurrent(track.context->handle());
    return Api().cuStreamQuery(track.stream) == CUDA_ERROR_NOT_READY;
  });
  if (cuda::CurrentContext() != nullptr) Api().cuCtxSetCurrent(nullptr);

  const MutexLock lock(mutex_);
  for (const auto& [track, last] : asked) {
    if (track->last == last) track->last = 0;
  }
  EraseTracks([](const Track& track) { return track.stream == nullptr && !track.busy(); });
  if (std::ranges::any_of(tracks_, &Track::busy)) {
    bursts_.SeenBusy(asked_ns);
    rhythm_.NoteBusy(asked_ns, std::ranges::count_if(tracks_, [](const Track& track) {
                       return track.busy() && !track.copying;
                     }));
  } else {
    bursts_.SeenIdle(NowNs());
  }
  return !asked.empty();
}

// Returns whether there were any.
bool Traffic::ReadSamples() {
  MutexLock lock(mutex_);
  bool any = false;
  while (!samples_.empty()) {
    const Sample sample = samples_.front();
    lock.Unlock();
    float ms = 0;
    const CUresult result = Api().cuEventElapsedTime(&ms, sample.start, sample.end);
    lock.Relock();
    if (result == CUDA_ERROR_NOT_READY) break;
    samples_.pop_front();
    if (result == CUDA_SUCCESS)
      pacer_.AddSample(sample.key, std::llround(static_cast<double>(ms) * 1e6));
    sample.context->GiveBack(sample.start);
    sample.context->GiveBack(sample.end);
    any = true;
  }
  if (agent_.membership.bulk() && returned_ > 0)
    agent_.membership.PublishSpan(pacer_.SpanNs(), pacer_.LongestNs());
  return any;
}

void Traffic::RecordBursts() {
  MutexLock lock(mutex_);
  const std::vector<Bursts::Ended> ended = bursts_.TakeEnded();
  lock.Unlock();
  for (const Bursts::Ended& burst : ended) bursts_.Record(burst);
}

void Traffic::Forget(const Context& context) {
  {
    const MutexLock lock(mutex_);
    EraseTracks([&](const Track& track) { return track.context == &context; });
    std::erase_if(samples_, [&](const Sample& sample) { return sample.context == &context; });
    bursts_.Finished(NowNs());
  }
  RecordBursts();
}

// Its work goes on after it has been destroyed, so an event takes its place.
void Traffic::Forget(CUstream stream) {
  const bool captured = captures_.erase({stream, 0}) > 0;
  const MutexLock lock(mutex_);
  EraseTracks([&](Track& track) {
    if (track.stream != stream) return false;
    track.stream = nullptr;
    if (track.busy() && !captured && !Capturing(stream)) track.tail = MakeTail();
    if (track.tail != nullptr) Api().cuEventRecord(track.tail.get(), stream);
    return track.tail == nullptr && track.calls == 0;
  });
}

}  // namespace gpulane::preload
