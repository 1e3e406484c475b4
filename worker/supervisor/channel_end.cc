#include "worker/supervisor/channel_end.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/gate/live_grant.h"
#include "common/gpu/probe.h"
#include "common/reports/finding.h"
#include "common/reports/grant_text.h"
#include "common/wire/others.h"
#include "worker/supervisor/pool_shape.h"

namespace gpulane {
namespace {

// Duty is an average over about this long.
constexpr double kDutyMemoryNs = kSecond;
constexpr int64_t kStrayWorkNs = 5 * kSecond;

}  // namespace

absl::StatusOr<std::unique_ptr<ChannelEnd>> ChannelEnd::Create(const WorkerOptions& options,
                                                               const v1::JoinResponse& whole,
                                                               SharedMemory& memory) {
  const uint32_t part = memory.link().address().part;
  const v1::JoinResponse& welcome = PartOf(whole, part);
  std::unique_ptr<ChannelEnd> end(new ChannelEnd(memory, options));
  end->channel_ = abi::Map<abi::Channel>(end->file_.get(), /*sparse=*/true);
  if (!end->channel_) return Failed("cannot map shared memory: {}; raise `ulimit -v`", ErrnoText());

  abi::Channel& channel = *end->channel_;
  const v1::Grant& grant = PartOf(whole.orders(), part).grant();
  channel.gpu_count = PartsIn(whole);
  for (uint32_t i = 0; i < channel.gpu_count; ++i)
    channel.gpus.at(i).Set(PartOf(whole, i).device_uuid());
  if (welcome.device_uuid() != kHostDevice) channel.gpu_uuid.Set(welcome.device_uuid());
  channel.gate = memory.ticket();
  channel.bulk_minimum_share = welcome.gate().bulk_minimum_share();
  channel.grace_ns = options.grace_ns;
  channel.period_ns = options.job.schedule.period_ns;
  end->first_grant_ = grant;
  end->SetFixedPart(grant);
  channel.opening = grant.undecided() ? abi::Opening::kUnasked : abi::Opening::kFirstStands;
  channel.no_mps_directory.Set(WithoutMps("")["CUDA_MPS_PIPE_DIRECTORY"]);
  channel.anchor_sms = options.anchor_sms;
  channel.realtime = options.realtime();
  channel.notice = options.notice != WorkerOptions::Switch::kOff;
  // Its processes will say when they have work.
  if (options.join.job().preload()) memory.place().NoteWork(options.realtime(), NowNs() - kSecond);
  return end;
}

void ChannelEnd::SetFixedPart(const v1::Grant& grant) {
  channel_->first = {PoolShapeOf(grant), grant.mps()};
  channel_->memory_bytes = grant.memory_bytes();
}

void ChannelEnd::Offer(const v1::Orders& orders, bool reachable) {
  const v1::Grant& grant = orders.grant();
  OfferGrant(orders, *channel_);
  channel_->unprotected.Set(Join(FindingTexts(orders.unprotected()), "; "));
  channel_->heartbeat_ns = NowNs();
  if (abi::Opening asked = abi::Opening::kAsked; opening() && !(grant.undecided() && reachable)) {
    channel_->answered = {PoolShapeOf(grant), grant.mps()};
    channel_->opening.compare_exchange_strong(
        asked, grant.undecided() ? abi::Opening::kGivenUp : abi::Opening::kAnswered);
  }
}

std::span<abi::Member> ChannelEnd::members() const {
  return std::span(channel_->members).first(std::min(channel_->members_used.load(), abi::kMembers));
}

void ChannelEnd::FindOwner(uint32_t number) {
  abi::Member& member = channel_->members[number];
  pids_[number] = 0;
  if (!member.in_use) return;
  flock lock = abi::MemberLock(number, F_WRLCK);
  if (fcntl(file_.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) {
    pids_[number] = lock.l_pid;
    return;
  }
  // Its process has ended. The lock keeps a new one out meanwhile.
  lock = abi::MemberLock(number, F_WRLCK);
  if (fcntl(file_.get(), F_SETLK, &lock) != 0) return;
  uint64_t released = member.held_lanes;
  if (member.busy) channel_->busy.Leave(NowNs());
  member.Reset();
  for (const abi::Member& other : members()) released &= ~other.held_lanes;
  // One that has closed a lane at this very moment closes it again as soon as it makes progress.
  abi::ForEachBit(realtime_ ? released : 0, abi::kLanes, [&](uint32_t lane) {
    memory_.place().gate.lanes[lane].Change(0, 1U << memory_.ticket().slot, NowNs());
  });
  member.in_use = false;
  lock.l_type = F_UNLCK;
  fcntl(file_.get(), F_SETLK, &lock);
}

uint64_t ChannelEnd::Collect(RecordAggregator& figures, bool gated, bool ended,
                             const std::function<void(const abi::JobRecord&)>& take) {
  const auto drain = [&](auto& ring) {
    ring.Drain([&](abi::JobRecord record) {
      record.flags = (record.flags & ~(0xffU << abi::JobRecord::kDeviceShift)) |
                     device() << abi::JobRecord::kDeviceShift;
      (record.flags & abi::JobRecord::kRequest) != 0 ? take(record) : waits_.Add(record);
    });
    figures.AddLost(ring.TakeLost());
  };
  const int64_t now_ns = NowNs();
  uint64_t launches = 0;
  int64_t longest_ns = 0;
  span_ns_ = 0;
  for (uint32_t number = 0; number < members().size(); ++number) {
    abi::Member& member = channel_->members[number];
    widest_sms_ = std::max<uint32_t>(widest_sms_, member.widest_sms);
    FindOwner(number);
    const uint64_t launched = member.launches.exchange(0);
    launches += launched;
    if (launched > 0 || member.stalled_ns > 0) launched_ns_[number] = now_ns;
    span_ns_ = std::max<int64_t>(span_ns_, member.span_ns);
    longest_ns = std::max<int64_t>(longest_ns, member.longest_ns);
    drain(channel_->rings[number]);
  }
  drain(channel_->built_in.records);
  if (const int64_t pause_ns = waits_.Plan(now_ns, gated); pause_ns > 0)
    channel_->solo_pause_ns = pause_ns;
  waits_.Release(now_ns, ended, take);
  if (ActivityLog* activity_log = figures.activity_log()) {
    activity_log->AddHolds(channel_->holds, device());
    // A trainer launches a whole step in a part of the time that it takes. Its work has lately run
    // on for up to a span.
    if (!realtime_ && (launches > 0 || memory_.place().AtWork(now_ns)))
      activity_log->AddWorking(collected_ns_, now_ns + std::min(span_ns_, kSecond), span_ns_,
                               device());
  }
  if (!realtime_) {
    memory_.place().facts().span_ns = span_ns_;
    memory_.place().facts().longest_ns = longest_ns;
  }
  FollowDuty(now_ns);
  return launches;
}

void ChannelEnd::FollowDuty(int64_t now_ns) {
  const uint64_t reading = channel_->busy.Read(now_ns);
  const auto busy_ns =
      static_cast<double>(abi::BusyClock::Since(std::exchange(busy_reading_, reading), reading));
  const auto elapsed_ns =
      static_cast<double>(std::max<int64_t>(now_ns - std::exchange(collected_ns_, now_ns), 1));
  // One that was suspended while busy keeps the clock running.
  if (std::ranges::any_of(members(), [&](const abi::Member& member) {
        return member.busy && member.Suspended(now_ns);
      })) {
    duty_ = 0;
    return;
  }
  duty_ += (std::clamp(busy_ns / elapsed_ns, 0.0, 1.0) - duty_) *
           std::min(elapsed_ns / kDutyMemoryNs, 1.0);
}

void ChannelEnd::Describe(v1::SyncRequest& state) const {
  v1::Measured& measured = *state.mutable_measured();
  measured.set_span_us(static_cast<double>(span_ns_) / 1e3);
  measured.set_duty(duty_);
  measured.set_widest_sms(widest_sms_);
  if (opening()) state.mutable_opening()->set_framework(channel_->framework);
  if (channel_->opening == abi::Opening::kGivenUp)
    *state.mutable_opening()->mutable_kept() = first_grant_;
  int64_t stalled_seconds = 0;
  uint32_t usage = 0;
  for (uint32_t number = 0; number < abi::kMembers; ++number) {
    if (pids_[number] <= 0) continue;
    const abi::Member& member = channel_->members[number];
    // A process joins the channels of GPUs that it only asks about.
    const bool several = channel_->gpu_count > 1;
    if (several && !member.has_context && member.tended_ns == 0 && member.problem.Get().empty())
      continue;
    v1::Member& described = *state.add_members();
    described.set_pid(pids_[number]);
    described.set_preloaded(member.preloaded);
    described.set_no_context(member.preloaded && !member.has_context);
    described.set_sms(member.sms);
    described.set_mps(member.mps);
    described.set_problem(Printable(member.problem.Get()));
    described.set_problem_part(
        static_cast<v1::Member::Part>(static_cast<uint32_t>(member.problem_part.load()) % 3));
    described.set_marks_jobs(channel_->marks_jobs);
    stalled_seconds = std::max(stalled_seconds, member.stalled_ns / kSecond);
    // A rank often puts a little work on another rank's GPU as it starts.
    if (member.tended_ns != 0 && (!several || launched_ns_[number] > NowNs() - kStrayWorkNs))
      measured.set_working_processes(measured.working_processes() + 1);
    measured.set_slices_failed(measured.slices_failed() || member.slices_failed);
    measured.set_memory_bytes(measured.memory_bytes() + member.memory_bytes);
    usage |= member.usage;
    if (described.sms() == 0) continue;
    measured.set_mps(described.mps() && (measured.sms() == 0 || measured.mps()));
    measured.set_sms(std::max(measured.sms(), described.sms()));
  }
  measured.set_managed_memory((usage & abi::kManagedMemory) != 0);
  measured.set_shared_memory((usage & abi::kSharedMemory) != 0);
  measured.set_collectives((usage & abi::kCollectives) != 0);
  state.set_stalled_seconds(static_cast<double>(stalled_seconds));
}

bool ChannelEnd::Guards(pid_t pid) const {
  const auto found = std::ranges::find(pids_, pid);
  if (found == pids_.end()) return false;
  const abi::Member& member = channel_->members[found - pids_.begin()];
  return member.preloaded && !member.threadless;
}

std::vector<pid_t> ChannelEnd::LeavingSince(int64_t time_ns) const {
  std::vector<pid_t> leaving;
  for (uint32_t number = 0; number < abi::kMembers; ++number) {
    const int64_t since_ns = channel_->members[number].leaving_since_ns;
    if (pids_[number] > 0 && since_ns != 0 && since_ns <= time_ns) leaving.push_back(pids_[number]);
  }
  return leaving;
}

}  // namespace gpulane
