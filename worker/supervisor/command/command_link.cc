#include "worker/supervisor/command/command_link.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <random>

#include "common/base/text.h"
#include "common/reports/grant_text.h"

namespace gpulane {
namespace {

// Duty is an average over about this long.
constexpr double kDutyMemoryNs = kSecond;

}  // namespace

absl::StatusOr<std::unique_ptr<CommandLink>> CommandLink::Create(const WorkerOptions& options,
                                                                 const v1::JoinResponse& welcome,
                                                                 GateKeeper& gate) {
  const std::filesystem::path path =
      ChannelPath(welcome.gate().path(), options.realtime(), welcome.gate().slot());
  std::unique_ptr<CommandLink> link(new CommandLink(path, gate, options));
  unlink(path.c_str());
  link->file_ = UniqueFd(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const int fd = link->file_.get();
  if (fd >= 0 && ftruncate(fd, sizeof(abi::CommandChannel)) == 0) {
    errno = posix_fallocate(fd, 0, offsetof(abi::CommandChannel, rings));
    if (errno == 0) link->channel_ = abi::Map<abi::CommandChannel>(fd, /*sparse=*/true);
  }
  if (!link->channel_)
    return Failed("cannot create the shared memory {}: {}", path.string(), ErrnoText());

  abi::CommandChannel& channel = *link->channel_;
  const v1::Grant& grant = welcome.orders().grant();
  std::random_device random;
  channel.token.Set(fmt::format("{:08x}{:08x}", random(), random()));
  channel.gate_path.Set(welcome.gate().path());
  if (welcome.device_uuid() != kHostDevice) channel.gpu_uuid.Set(welcome.device_uuid());
  channel.gate = gate.ticket();
  channel.bulk_minimum_share = welcome.gate().bulk_minimum_share();
  channel.grace_ns = options.grace_ns;
  channel.period_ns = options.job.schedule.period_ns;
  channel.pool_sms = grant.pool() ? grant.sms() : 0;
  channel.pool_step = grant.pool_step();
  channel.anchor_sms = options.anchor_sms;
  channel.realtime = options.realtime();
  channel.mps = grant.mps();
  channel.notice = options.notice != WorkerOptions::Switch::kOff;
  channel.version = abi::kCommandVersion;
  channel.magic = abi::kCommandMagic;
  return link;
}

CommandLink::~CommandLink() { unlink(path_.c_str()); }

void CommandLink::Offer(const v1::Orders& orders) {
  const v1::Grant& grant = orders.grant();
  // Only what has changed, since the program reads these at every launch.
  const auto update = [](auto& shared, auto value) {
    if (shared != value) shared = value;
  };
  update(channel_->stream_priority, grant.stream_priority());
  update(channel_->gate_kernels, grant.gate_kernels());
  update(channel_->gate_copies, grant.gate_copies());
  update(channel_->spare_memory_bytes, orders.spare_memory_bytes());
  channel_->unprotected.Set(fmt::to_string(fmt::join(orders.unprotected(), "; ")));
  channel_->heartbeat_ns = NowNs();
}

void CommandLink::FindOwner(uint32_t number) {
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
  // The others close the gate again as soon as they make progress.
  if (member.held_lanes != 0) gate_.JobEnded();
  member.Reset();
  member.in_use = false;
  lock.l_type = F_UNLCK;
  fcntl(file_.get(), F_SETLK, &lock);
}

void CommandLink::Collect(RecordFolder& folder, int64_t measure_from_ns) {
  const int64_t now_ns = NowNs();
  uint64_t launches = 0;
  double busy_ns = 0;
  span_ns_ = 0;
  for (uint32_t number = 0; number < std::min(channel_->members_used.load(), abi::kMembers);
       ++number) {
    FindOwner(number);
    abi::Member& member = channel_->members[number];
    launches += member.launches.exchange(0);
    busy_ns += static_cast<double>(member.busy_ns.exchange(0));
    span_ns_ = std::max<int64_t>(span_ns_, member.span_ns);
    channel_->rings[number].Drain([&](const abi::JobRecord& record) {
      if (record.submitted_ns >= measure_from_ns) folder.Add(record, record.due_ns);
    });
    folder.AddLost(channel_->rings[number].TakeLost());
  }
  const GateKeeper::Figures gated = gate_.TakeFigures();
  if (now_ns >= measure_from_ns) {
    folder.AddLaunches(launches, std::max(collected_ns_, measure_from_ns), now_ns);
    if (folder.has_begun()) folder.AddGated(gated.gated_ns, gated.expired_holds);
  }
  if (Recorder* recorder = folder.recorder()) {
    recorder->AddHolds(channel_->holds);
    // Its work has to have been launched before it runs, and has lately run on for up to a span.
    if (!realtime_ && launches > 0)
      recorder->AddLaunching(collected_ns_, now_ns + std::min(span_ns_, kSecond), span_ns_);
  }
  if (!realtime_) gate_.place().facts().span_ns = span_ns_;
  const auto elapsed_ns =
      static_cast<double>(std::max<int64_t>(now_ns - std::exchange(collected_ns_, now_ns), 1));
  duty_ += (std::clamp(busy_ns / elapsed_ns, 0.0, 1.0) - duty_) *
           std::min(elapsed_ns / kDutyMemoryNs, 1.0);
}

void CommandLink::Describe(v1::SyncRequest& state) const {
  v1::Measured& measured = *state.mutable_measured();
  measured.set_span_us(static_cast<double>(span_ns_) / 1e3);
  measured.set_duty(duty_);
  int64_t stalled_seconds = 0;
  for (uint32_t number = 0; number < abi::kMembers; ++number) {
    if (pids_[number] <= 0) continue;
    const abi::Member& member = channel_->members[number];
    v1::Member& described = *state.add_members();
    described.set_pid(pids_[number]);
    described.set_preloaded(member.preloaded);
    described.set_sms(member.sms);
    described.set_mps(member.mps);
    described.set_problem(Printable(member.problem.Get()));
    described.set_problem_part(
        static_cast<v1::Member::Part>(static_cast<uint32_t>(member.problem_part.load()) % 3));
    described.set_marks_jobs(channel_->marks_jobs);
    stalled_seconds = std::max(stalled_seconds, member.stalled_ns / kSecond);
    if (described.sms() == 0) continue;
    measured.set_mps(described.mps() && (measured.sms() == 0 || measured.mps()));
    measured.set_sms(std::max(measured.sms(), described.sms()));
  }
  state.set_stalled_seconds(static_cast<double>(stalled_seconds));
}

bool CommandLink::Guards(pid_t pid) const {
  const auto found = std::ranges::find(pids_, pid);
  return found != pids_.end() && channel_->members[found - pids_.begin()].preloaded;
}

std::vector<pid_t> CommandLink::LeavingSince(int64_t time_ns) const {
  std::vector<pid_t> leaving;
  for (uint32_t number = 0; number < abi::kMembers; ++number) {
    const int64_t since_ns = channel_->members[number].leaving_since_ns;
    if (pids_[number] > 0 && since_ns != 0 && since_ns <= time_ns) leaving.push_back(pids_[number]);
  }
  return leaving;
}

}  // namespace gpulane
