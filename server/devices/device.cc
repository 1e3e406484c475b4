#include "server/devices/device.h"

#include <algorithm>
#include <cmath>

#include "common/file_lock.h"
#include "common/files.h"
#include "common/log.h"
#include "common/nvml.h"
#include "common/text.h"
#include "server/devices/discovery.h"

namespace gpulane {
namespace {

constexpr auto kCheckInterval = std::chrono::seconds(2);
constexpr int64_t kLongestBackoffNs = 60 * kSecond;

absl::StatusOr<UniqueFd> LockGpu(const DeviceInfo& gpu) {
  const std::string directory = access("/run/lock", W_OK) == 0 ? "/run/lock" : "/tmp";
  absl::StatusOr<UniqueFd> lock = LockFile(fmt::format("{}/gpulane-{}.lock", directory, gpu.uuid));
  if (!absl::IsResourceExhausted(lock.status())) return lock;
  return Failed(
      "another gpucoordinator, or a `gpuctl evaluate`, owns {} ({}); wait for it or stop it, or "
      "name other GPUs with --device",
      gpu.Label(), gpu.uuid);
}

bool Running(pid_t pid) { return DescribeProcess(pid).has_value(); }

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> Device::Open(const DeviceInfo& info,
                                                     const DeviceOptions& options) {
  // Short, because socket paths are.
  const std::string name = "mps-" + info.uuid.substr(0, std::string_view("GPU-12345678").size());
  std::unique_ptr<Device> device(
      new Device(info, {.pipes = RuntimeDirectory() / name, .logs = options.state_directory / name},
                 options.cluster_pools));
  const Capacity& capacity = info.capacity;
  const double steps = options.headroom.SmsOf(static_cast<int>(capacity.sms)) / capacity.step();
  device->info_.capacity.headroom_sms =
      static_cast<uint32_t>(std::ceil(steps - 1e-9)) * capacity.step();
  if (device->info_.capacity.headroom_sms >= capacity.sms) {
    return Invalid("--headroom leaves bulk commands nothing of {}; the most is {}sm", info.Label(),
                   capacity.sms - capacity.step());
  }
  if (info.capacity.host()) {
    ASSIGN_OR_RETURN(device->gate_, GateSlots::Open(options.host_gate, options.gate));
    return device;
  }

  ASSIGN_OR_RETURN(device->lock_, LockGpu(info));
  RETURN_IF_ERROR(MakePrivateDirectory(RuntimeDirectory()));
  ASSIGN_OR_RETURN(device->gate_, GateSlots::Open(GatePathFor(info.uuid), options.gate));
  ASSIGN_OR_RETURN(device->daemon_, MpsDaemon::Adopt(device->directories_));
  if (device->daemon_) {
    Log("{}: took over the MPS daemon (pid {}) that an earlier coordinator left running",
        info.Label(), device->daemon_->process().pid());
  }
  device->Check();
  device->watcher_ =
      std::jthread([self = device.get()](const std::stop_token& stop) { self->Watch(stop); });
  return device;
}

DeviceInfo Device::info() const {
  const std::scoped_lock lock(mutex_);
  return info_;
}

DeviceHealth Device::health() const {
  const std::scoped_lock lock(mutex_);
  return health_;
}

Environment Device::EnvironmentFor(const v1::Grant& grant) const {
  const DeviceInfo device = info();
  if (device.capacity.host()) return {};
  if (!grant.mps()) {
    return {{"CUDA_VISIBLE_DEVICES", device.uuid}, {"CUDA_MPS_PIPE_DIRECTORY", NoMpsDirectory()}};
  }
  // The daemon sees this GPU alone, so it is the client's device 0 with no CUDA_VISIBLE_DEVICES.
  Environment cuda = {{"CUDA_MPS_PIPE_DIRECTORY", directories_.pipes}};
  if (grant.thread_percent() > 0) {
    cuda["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = fmt::format("{:g}", grant.thread_percent());
  }
  if (grant.memory_bytes() > 0) {
    // MPS silently misreads every other spelling.
    cuda["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = fmt::format("0={}M", grant.memory_bytes() >> 20);
  }
  if (grant.low_priority()) cuda["CUDA_MPS_CLIENT_PRIORITY"] = "1";
  return cuda;
}

void Device::Refresh() {
  const std::scoped_lock lock(mutex_);
  check_wanted_ = true;
  changed_.notify_all();
}

void Device::AwaitCheck(int64_t since_ns, int64_t deadline_ns) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::nanoseconds(deadline_ns - NowNs()),
                    [&] { return info_.capacity.host() || health_.checked_at_ns >= since_ns; });
}

void Device::Watch(const std::stop_token& stop) {
  while (true) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, stop, kCheckInterval, [&] { return check_wanted_; });
      check_wanted_ = false;
    }
    if (stop.stop_requested()) return;
    const std::scoped_lock lock(mps_mutex_);
    Check();
    Recover();
  }
}

void Device::Check() {
  const DeviceInfo gpu = info();
  DeviceHealth found{.checked_at_ns = NowNs(),
                     .processes = ProcessesOnGpu(gpu.uuid),
                     .free_bytes = FreeBytesOnGpu(gpu.uuid)};
  if (daemon_) {
    found.daemon = daemon_->process().pid();
    const absl::StatusOr<MpsDaemon::Census> census = daemon_->TakeCensus();
    if (!census.ok()) {
      found.mps_problem = Message(census.status());
    } else {
      found.census = *census;
      last_clients_ = census->clients;
      std::erase_if(disarmed_,
                    [&](pid_t pid) { return std::ranges::count(last_clients_, pid) == 0; });
      if (census->fault) {
        found.mps_problem =
            "a client's GPU fault has hit the MPS server, which recovers once all its clients have "
            "exited";
      }
    }
    found.mps_state = v1::MPS_READY;
    // The daemon starts a new server only for a new client, so one has to try.
    if (client_checked_ && census.ok() && census->server == 0) {
      client_checked_ = false;
      restart_failure_ = "the MPS server has died";
    }
    if (found.mps_problem.empty() && !client_checked_) found.mps_problem = restart_failure_;
  } else if (mps_wanted_) {
    found.mps_problem = restart_failure_;
  }
  if (!found.mps_problem.empty()) found.mps_state = v1::MPS_DEGRADED;

  const std::scoped_lock lock(mutex_);
  if (found.mps_problem != health_.mps_problem && !found.mps_problem.empty()) {
    Warn("{} admits no workers for now: {}", gpu.Label(), found.mps_problem);
  } else if (found.mps_state == v1::MPS_READY && health_.mps_state == v1::MPS_DEGRADED) {
    Log("{}: MPS has recovered", gpu.Label());
  }
  health_ = std::move(found);
  changed_.notify_all();
}

void Device::Recover() {
  const bool daemon_alive = daemon_ && daemon_->process().Alive();
  if (!mps_wanted_ || (daemon_alive && client_checked_) || NowNs() < restart_at_ns_) return;
  if (daemon_ && !daemon_alive && !StopDaemon().ok()) return;
  // A daemon that has stayed up for a while starts the back-off afresh.
  const bool settled = NowNs() > restart_at_ns_ + kLongestBackoffNs;
  backoff_ns_ = settled ? kSecond : std::clamp(2 * backoff_ns_, kSecond, kLongestBackoffNs);
  restart_failure_ = Message(daemon_alive ? CheckWithClient() : StartDaemon());
  restart_at_ns_ = NowNs() + backoff_ns_;
  Check();
}

absl::Status Device::StartMps() {
  if (info().capacity.host()) return absl::OkStatus();
  const std::scoped_lock lock(mps_mutex_);
  if (daemon_ && !daemon_->process().Alive()) RETURN_IF_ERROR(StopDaemon());
  if (!daemon_) {
    RETURN_IF_ERROR(StartDaemon());
  } else if (!client_checked_) {
    RETURN_IF_ERROR(daemon_->control().AllowAllThreads());
    RETURN_IF_ERROR(CheckWithClient());
  }
  mps_wanted_ = true;
  Check();
  return absl::OkStatus();
}

void Device::KeepTryingMps(const absl::Status& failure) {
  const std::scoped_lock lock(mps_mutex_);
  mps_wanted_ = true;
  restart_failure_ = Message(failure);
  Check();
}

absl::Status Device::StartDaemon() {
  const DeviceInfo gpu = info();
  ASSIGN_OR_RETURN(daemon_, MpsDaemon::Start(directories_, gpu.uuid));
  if (const absl::Status checked = CheckWithClient(); !checked.ok()) {
    daemon_->TakeCensus().IgnoreError();
    daemon_->Stop().IgnoreError();
    daemon_.reset();
    return checked;
  }
  Log("{}: MPS is ready (daemon {}, logs in {})", gpu.Label(), daemon_->process().pid(),
      directories_.logs.string());
  return absl::OkStatus();
}

// A daemon answers even with no GPU behind it; only a client shows that MPS works.
absl::Status Device::CheckWithClient() {
  v1::Grant whole;
  whole.set_mps(true);
  const absl::StatusOr<Capacity> seen = CheckMpsClient(info(), EnvironmentFor(whole));
  client_checked_ = seen.ok();
  if (!seen.ok()) {
    return Failed("MPS does not work on {}: {}. The timeslice and isolated policies need no MPS.{}",
                  info().Label(), Message(seen.status()), daemon_->EndOfLogs());
  }
  const std::scoped_lock lock(mutex_);
  info_.capacity.highest_priority = seen->highest_priority;
  info_.capacity.pool_step = seen->pool_step;
  info_.capacity.least_cluster_pool = cluster_pools_ ? seen->least_cluster_pool : 0;
  return absl::OkStatus();
}

absl::Status Device::StopMps() {
  if (info().capacity.host()) return absl::OkStatus();
  const std::scoped_lock lock(mps_mutex_);
  if (daemon_) RETURN_IF_ERROR(StopDaemon());
  mps_wanted_ = false;
  Check();
  return absl::OkStatus();
}

absl::Status Device::StopDaemon() {
  // If the daemon cannot say, go by those that it last named.
  const absl::StatusOr<MpsDaemon::Census> census = daemon_->TakeCensus();
  std::vector<std::string> clients;
  for (const pid_t pid : census.ok() ? census->clients : last_clients_) {
    if (Running(pid)) clients.push_back(std::to_string(pid));
  }
  if (!clients.empty() && daemon_->ServerAlive()) {
    return Failed("MPS on {} still has clients (pid {})", info().Label(), Join(clients, ", "));
  }
  RETURN_IF_ERROR(daemon_->Stop());
  daemon_.reset();
  last_clients_.clear();
  Log("{}: MPS has stopped", info().Label());
  return absl::OkStatus();
}

absl::Status Device::Disarm(std::span<const Process> processes) {
  const std::scoped_lock lock(mps_mutex_);
  if (!daemon_ || std::ranges::none_of(processes, &Process::Alive)) return absl::OkStatus();
  const absl::StatusOr<MpsDaemon::Census> census = daemon_->TakeCensus();
  if (!census.ok()) return daemon_->ServerAlive() ? census.status() : absl::OkStatus();
  for (const Process& process : processes) {
    if (std::ranges::count(census->clients, process.pid()) == 0) continue;
    if (std::ranges::count(disarmed_, process.pid()) > 0) continue;
    const absl::Status ended = daemon_->control().TerminateClient(census->server, process.pid());
    if (!ended.ok() && process.Alive()) return ended;
    disarmed_.push_back(process.pid());
  }
  return absl::OkStatus();
}

}  // namespace gpulane
