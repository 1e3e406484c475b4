// Judges whether a device's plan is in force, and if not, why.
#pragma once

#include <list>
#include <set>
#include <string>
#include <vector>

#include "server/devices/device.h"
#include "server/registry/worker.h"

namespace gpulane {

// A worker that has yet to run its jobs holds up "in force", but spoils nobody's figures.
enum class Count { kEveryWorker, kThoseRunning };

// Workers that do not run under their current grant.
std::vector<std::string> WorkerLapses(const std::list<Worker>& workers, const DeviceHealth& health,
                                      Count count);

// Processes on the device that are neither among `ours` nor the MPS server. NVML gives pids as seen
// from outside any container; inside one (`same_pids` false), only their number can be compared.
std::vector<std::string> Strangers(const DeviceHealth& health, std::set<pid_t> ours,
                                   bool same_pids);

// Whether this process sees the pids that NVML gives.
bool InInitialPidNamespace();

}  // namespace gpulane
