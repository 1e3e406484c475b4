#pragma once

#include <thread>

#include "common/abi/channel.h"

namespace gpulane {

// For a bulk job process: runs its lane's watchdog while gpuworker is suspended. That takes a
// thread, since the job's own may be the one that waits at the gate.
std::jthread StandInForSupervisor(const abi::Channel& channel, abi::Gate& gate);

}  // namespace gpulane
