#pragma once

#include <condition_variable>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "common/environment.h"
#include "common/units.h"
#include "gpulane/v1/status.pb.h"
#include "server/devices/device_info.h"
#include "server/devices/gate_slots.h"
#include "server/mps/daemon.h"

namespace gpulane {

// What the latest check of a device found.
struct DeviceHealth {
  int64_t checked_at_ns = 0;  // When the check began.
  v1::MpsState mps_state = v1::MPS_OFF;
  std::string mps_problem;
  pid_t daemon = 0;
  MpsDaemon::Census census;
  // From NVML, if it will say: the processes with the bytes that each has, and what is free.
  std::optional<std::map<pid_t, uint64_t>> processes;
  std::optional<uint64_t> free_bytes;
};

struct DeviceOptions {
  std::filesystem::path state_directory;
  // The host device has no UUID to name its gate by.
  std::filesystem::path host_gate;
  GateSettings gate;
  Share headroom = {6, Share::Unit::kPercent};
  // Whether commands' pools go in steps of kClusterStep, rather than in the smallest.
  bool cluster_pools = true;
};

// A device that this coordinator owns. For a GPU it holds the node-wide lock and the MPS daemon,
// and watches both from a thread of its own, so that one sick GPU does not hold up another.
// Thread-safe.
class Device {
 public:
  static absl::StatusOr<std::unique_ptr<Device>> Open(const DeviceInfo& info,
                                                      const DeviceOptions& options);

  // For the registry alone, under its lock.
  GateSlots& gate() { return *gate_; }

  // These never wait for MPS.
  const std::filesystem::path& pipe_directory() const { return directories_.pipes; }
  DeviceInfo info() const;
  DeviceHealth health() const;
  // The CUDA variables that put a grant into effect.
  Environment EnvironmentFor(const v1::Grant& grant) const;

  // Asks for a check now.
  void Refresh();
  // Waits, until the deadline at most, for the result of a check that began after `since_ns`.
  void AwaitCheck(int64_t since_ns, int64_t deadline_ns);

  // Starts MPS unless it runs, checks it with a real client, and from then on keeps it running.
  absl::Status StartMps();
  // After StartMps has failed: marks the device degraded, and retries with back-off.
  void KeepTryingMps(const absl::Status& failure);
  // Refuses while MPS has clients.
  absl::Status StopMps();
  // Has MPS end the GPU work of those that are its clients, after which all are safe to kill.
  absl::Status Disarm(std::span<const Process> processes);

 private:
  Device(DeviceInfo info, MpsDirectories directories, bool cluster_pools)
      : directories_(std::move(directories)),
        cluster_pools_(cluster_pools),
        info_(std::move(info)) {}

  void Watch(const std::stop_token& stop);
  // These need `mps_mutex_`.
  void Check();
  void Recover();
  absl::Status StartDaemon();
  absl::Status StopDaemon();
  absl::Status CheckWithClient();

  const MpsDirectories directories_;
  const bool cluster_pools_;
  UniqueFd lock_;
  std::unique_ptr<GateSlots> gate_;

  // Held across calls to MPS, which can take seconds. Taken before `mutex_`.
  std::mutex mps_mutex_;
  std::unique_ptr<MpsDaemon> daemon_;
  bool mps_wanted_ = false;
  bool client_checked_ = false;
  std::vector<pid_t> last_clients_;
  std::vector<pid_t> disarmed_;  // They stay listed until they exit.
  std::string restart_failure_;
  int64_t backoff_ns_ = 0;
  int64_t restart_at_ns_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  DeviceInfo info_;
  DeviceHealth health_;
  bool check_wanted_ = false;

  std::jthread watcher_;
};

}  // namespace gpulane
