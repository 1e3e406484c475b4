#include "server/devices/device.h"

#include <algorithm>
#include <cmath>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/gpu/mps_programs.h"
#include "common/gpu/nvml.h"
#include "common/gpu/probe.h"
#include "common/os/files.h"
#include "server/devices/calibration_file.h"

namespace gpulane {
namespace {

constexpr auto kCheckInterval = std::chrono::seconds(2);
// A daemon with no clients is replaced once it has not answered for this long.
constexpr int64_t kHungNs = 8 * kSecond;

absl::StatusOr<HeldLock> LockGpu(const DeviceInfo& gpu) {
  const std::string directory = access("/run/lock", W_OK) == 0 ? "/run/lock" : "/tmp";
  const std::string path = fmt::format("{}/gpulane-{}.lock", directory, gpu.uuid);
  absl::StatusOr<UniqueFd> lock = LockFile(path);
  if (lock.ok()) return HeldLock(path, *std::move(lock));
  if (!absl::IsResourceExhausted(lock.status())) return lock.status();
  return Failed(
      "another gpucoordinator, or a `gpuctl evaluate`, owns {} ({}); wait for it or stop it, or "
      "name other GPUs with --device",
      gpu.Label(), gpu.uuid);
}

bool Running(pid_t pid) { return DescribeProcess(pid).has_value(); }

}  // namespace

Device::Device(DeviceInfo info, const DeviceOptions& options, Journal& journal)
    : directories_{RuntimeDirectory() / MpsDirectoryName(info.uuid),
                   options.state_directory / MpsDirectoryName(info.uuid)},
      records_directory_((info.capacity.host() ? options.socket : directories_.pipes).string() +
                         ".workers"),
      options_(options),
      journal_(journal),
      info_(std::move(info)) {}

absl::StatusOr<std::unique_ptr<Device>> Device::Open(const DeviceInfo& info,
                                                     const DeviceOptions& options,
                                                     Journal& journal) {
  std::unique_ptr<Device> device(new Device(info, options, journal));
  RETURN_IF_ERROR(device->SetHeadroom(std::nullopt));
  if (info.capacity.host()) {
    const std::string name = fmt::format("host-{:x}", std::hash<std::string>()(options.socket));
    const std::filesystem::path gate =
        options.multiuser ? GatePathFor(name, true).string() : options.socket.string() + ".gate";
    ASSIGN_OR_RETURN(device->gate_, GateSlots::Open(gate, options.gate, options.multiuser));
    return device;
  }

  if (const std::string driver = DriverVersion().value_or("unknown");
      options.multiuser && std::atoi(driver.c_str()) < 555) {
    return Failed(
        "--multiuser needs NVIDIA driver 555 or later, and this one is {}; update it, or leave "
        "that out",
        driver);
  }
  ASSIGN_OR_RETURN(device->lock_, LockGpu(info));
  RETURN_IF_ERROR(MakePrivateDirectory(RuntimeDirectory(), /*searchable=*/options.multiuser));
  ASSIGN_OR_RETURN(device->gate_, GateSlots::Open(GatePathFor(info.uuid, options.multiuser),
                                                  options.gate, options.multiuser));
  ASSIGN_OR_RETURN(device->daemon_, MpsDaemon::Adopt(device->directories_));
  if (device->daemon_) device->adopted_ns_ = NowNs();
  if (device->daemon_ && device->daemon_->process().Alive()) {
    if (device->daemon_->multiuser() != options.multiuser) {
      return Failed(
          "the MPS daemon on {} was started {} --multiuser; start this in the same way, run "
          "`gpuctl shutdown`, and then change it",
          info.Label(), options.multiuser ? "without" : "with");
    }
    Log("{}: took over the MPS daemon (pid {}) that an earlier coordinator left running",
        info.Label(), device->daemon_->process().pid());
  }
  device->LoadCalibration();
  device->Check();
  device->watcher_ =
      std::jthread([self = device.get()](const std::stop_token& stop) { self->Watch(stop); });
  return device;
}

absl::Status Device::SetHeadroom(std::optional<Share> share) {
  const std::scoped_lock lock(mutex_);
  Capacity& capacity = info_.capacity;
  const double steps =
      share.value_or(options_.headroom).SmsOf(static_cast<int>(capacity.sms)) / capacity.step();
  const auto sms = static_cast<uint32_t>(std::ceil(steps - 1e-9)) * capacity.step();
  if (sms >= capacity.sms) {
    return Invalid("--headroom leaves bulk commands nothing of {}; the most is {}sm", info_.Label(),
                   capacity.sms - capacity.step());
  }
  capacity.headroom_sms = sms;
  return absl::OkStatus();
}

void Device::RenewFiles() {
  const DeviceInfo device = info();
  if (!device.capacity.host())
    MakePrivateDirectory(RuntimeDirectory(), options_.multiuser).IgnoreError();
  std::string problem;
  for (const auto& [what, renewed] :
       {std::pair("lock", lock_.Renew()), std::pair("gate", gate_->RenewFile())}) {
    const std::string removed = fmt::format("the {} of {} was removed", what, device.Label());
    if (!renewed.ok()) problem = fmt::format("{}, and {}", removed, Message(renewed.status()));
    if (renewed.value_or(false)) journal_.Fault(device.uuid, removed + ", and has been put back");
  }
  if (std::exchange(file_problem_, problem) != problem && !problem.empty())
    journal_.Fault(device.uuid, problem);
}

void Device::Assume(const Capacity& found) {
  const std::scoped_lock both(mps_mutex_, mutex_);
  info_.capacity.highest_priority = found.highest_priority;
  info_.capacity.pool_step = found.pool_step;
  info_.capacity.least_cluster_pool = options_.cluster_pools ? found.least_cluster_pool : 0;
  client_checked_ = daemon_ != nullptr && found.highest_priority != 0;
}

DeviceInfo Device::info() const {
  const std::scoped_lock lock(mutex_);
  return info_;
}

std::optional<v1::Thresholds> Device::calibration() const {
  const std::scoped_lock lock(mutex_);
  return calibration_;
}

void Device::LoadCalibration() {
  const auto loaded = gpulane::LoadCalibration(options_.state_directory, info().uuid);
  if (!loaded.ok()) return journal_.Fault(info().uuid, Message(loaded.status()));
  const std::scoped_lock lock(mutex_);
  calibration_ = *loaded;
  if (calibration_) info_.capacity.kernel_copy_bytes = calibration_->kernel_copy_bytes();
}

absl::Status Device::Calibrate(const v1::Calibration& calibration) {
  if (calibration.device() != info().uuid)
    return Invalid("that calibration is of another device than {}", info().uuid);
  RETURN_IF_ERROR(StoreCalibration(options_.state_directory, calibration));
  LoadCalibration();
  return absl::OkStatus();
}

DeviceHealth Device::health() const {
  const std::scoped_lock lock(mutex_);
  return health_;
}

Environment Device::EnvironmentFor(const v1::Grant& grant) const {
  const DeviceInfo device = info();
  if (device.capacity.host()) return {};
  // The daemon sees this GPU alone, so it is the client's device 0 with no CUDA_VISIBLE_DEVICES.
  Environment cuda = grant.mps() ? Environment{{"CUDA_MPS_PIPE_DIRECTORY", directories_.pipes}}
                                 : WithoutMps(device.uuid);
  if (grant.hardware_queues() > 0)
    cuda["CUDA_DEVICE_MAX_CONNECTIONS"] = std::to_string(grant.hardware_queues());
  if (!grant.mps()) return cuda;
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
    found.census = census.value_or(MpsDaemon::Census());
    found.mps_state = v1::MPS_READY;
    found.mps_problem = Diagnose(census);
    daemon_->TrimLogs();
    if (daemon_->RenewRecords().value_or(false)) {
      journal_.Fault(
          gpu.uuid,
          fmt::format("the record of the MPS daemon of {} was removed, and has been put back",
                      gpu.Label()));
    }
  } else if (mps_wanted_) {
    found.mps_problem = restart_failure_;
  }
  if (!found.mps_problem.empty()) found.mps_state = v1::MPS_DEGRADED;
  found.losses = losses_;
  found.lost_clients = lost_clients_;

  const std::scoped_lock lock(mutex_);
  if (found.mps_problem != health_.mps_problem && !found.mps_problem.empty()) {
    journal_.Fault(gpu.uuid,
                   fmt::format("{} admits no workers for now: {}", gpu.Label(), found.mps_problem));
  } else if (found.mps_state == v1::MPS_READY && health_.mps_state == v1::MPS_DEGRADED) {
    journal_.Recovered(gpu.uuid, fmt::format("{}: MPS has recovered", gpu.Label()));
  }
  health_ = std::move(found);
  changed_.notify_all();
}

// Returns what is wrong, if anything is, and notes which clients have been lost.
std::string Device::Diagnose(const absl::StatusOr<MpsDaemon::Census>& census) {
  const bool server_died =
      last_server_ != 0 && (census.ok() ? census->server != last_server_ : !daemon_->ServerAlive());
  const bool faulted = census.ok() && !std::exchange(in_fault_, census->fault) && census->fault;
  if (server_died || faulted) {
    ++losses_;
    lost_clients_ = faulted ? census->clients : last_clients_;
    last_server_ = 0;
  }
  // The daemon starts a new server only for a new client, so one has to try.
  if (client_checked_ && (server_died || (census.ok() && census->server == 0))) {
    client_checked_ = false;
    restart_failure_ = "the MPS server has died";
  }
  if (!census.ok()) {
    const bool waits = occupied_ && daemon_->ServerAlive();
    return Message(census.status()) +
           (waits ? "; it is replaced once its clients, which run on, have ended" : "");
  }
  answered_ns_ = NowNs();
  last_server_ = census->server;
  last_clients_ = census->clients;
  std::erase_if(disarmed_, [&](pid_t pid) { return std::ranges::count(last_clients_, pid) == 0; });
  if (census->fault)
    return "a client's GPU fault has hit the MPS server, which recovers once all its clients have "
           "exited";
  return client_checked_ ? "" : restart_failure_;
}

void Device::Recover() {
  const bool alive = daemon_ && daemon_->process().Alive();
  const bool hung = alive && NowNs() - answered_ns_ > kHungNs;
  if (!mps_wanted_ || (alive && !hung && client_checked_) || !restarts_.Due(NowNs())) return;
  if (daemon_ && (!alive || hung) && !StopDaemon(hung).ok()) return;
  restart_failure_ = Message(daemon_ ? CheckWithClient() : StartDaemon());
  // One from a container that has since been removed may have lost the files that a server needs.
  if (!client_checked_ && daemon_ && daemon_->inherited() && !daemon_->ServerAlive() &&
      StopDaemon().ok())
    restart_failure_ = Message(StartDaemon());
  restarts_.Extend(NowNs());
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
  ASSIGN_OR_RETURN(daemon_, MpsDaemon::Start(directories_, gpu.uuid, options_.multiuser));
  answered_ns_ = NowNs();
  // Before its first client, for whom it starts the server.
  absl::Status checked =
      options_.mps_cgroup.empty() ? absl::OkStatus() : daemon_->MoveTo(options_.mps_cgroup);
  if (checked.ok()) checked = CheckWithClient();
  if (!checked.ok()) {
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
  const absl::StatusOr<ProbedGpu> seen =
      CheckClient(info().uuid, info().capacity.sms, directories_.pipes);
  client_checked_ = seen.ok();
  if (!seen.ok()) {
    return Failed("MPS does not work on {}: {}. The timeslice and isolated policies need no MPS.{}",
                  info().Label(), Message(seen.status()), daemon_->EndOfLogs());
  }
  const std::scoped_lock lock(mutex_);
  info_.capacity.highest_priority = seen->highest_priority;
  info_.capacity.pool_step = seen->pool_step;
  info_.capacity.least_cluster_pool = options_.cluster_pools ? seen->least_cluster_pool : 0;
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

absl::Status Device::StopDaemon(bool hung) {
  // If the daemon cannot say, go by those that it last named, and by the workers.
  const absl::StatusOr<MpsDaemon::Census> census =
      hung ? Failed("it hangs") : daemon_->TakeCensus();
  // An earlier coordinator's workers may have lost their records, and be about to bring them.
  const bool maybe_occupied =
      occupied_ || NowNs() < adopted_ns_ + kHungNs ||
      ProcessesOnGpu(info().uuid).value_or(std::map<pid_t, uint64_t>()).size() > 1;
  if (!census.ok() && maybe_occupied && daemon_->ServerAlive()) {
    return Failed("MPS on {} still has clients, though its daemon does not answer", info().Label());
  }
  std::vector<std::string> clients;
  for (const pid_t pid : census.ok() ? census->clients : last_clients_) {
    if (Running(pid)) clients.push_back(std::to_string(pid));
  }
  if (!clients.empty() && daemon_->ServerAlive()) {
    return Failed("MPS on {} still has clients (pid {})", info().Label(), Join(clients, ", "));
  }
  RETURN_IF_ERROR(daemon_->Stop(hung));
  daemon_.reset();
  last_server_ = 0;
  last_clients_.clear();
  Log("{}: MPS has stopped", info().Label());
  return absl::OkStatus();
}

absl::Status Device::Disarm(std::span<const Process> processes) {
  const std::scoped_lock lock(mps_mutex_);
  if (!daemon_ || std::ranges::none_of(processes, &Process::Alive)) return absl::OkStatus();
  const absl::StatusOr<MpsDaemon::Census> census = daemon_->TakeCensus();
  if (!census.ok()) return daemon_->ServerAlive() ? census.status() : absl::OkStatus();
  // After a fault no client has work in flight.
  if (census->fault) return absl::OkStatus();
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
