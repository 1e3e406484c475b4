// Learns about devices. GPUs are opened by a gpulane-probe subprocess: were the coordinator to
// initialise CUDA, it would be an MPS client itself, and block recovery from a fault.
#pragma once

#include <string>
#include <vector>

#include "common/environment.h"
#include "server/devices/device_info.h"

namespace gpulane {

// The devices that --device names: a list, "host", or (if empty) every GPU.
absl::StatusOr<std::vector<DeviceInfo>> DiscoverDevices(const std::string& selection);

// Runs a real client with these CUDA variables, and checks that it is served by MPS and has all of
// `gpu`. Returns what it found.
absl::StatusOr<Capacity> CheckMpsClient(const DeviceInfo& gpu, const Environment& cuda);

// A pipe directory with no daemon. Without one, a client would attach to any at the default path.
std::string NoMpsDirectory();

}  // namespace gpulane
