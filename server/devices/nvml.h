#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace gpulane {

// The processes with a compute context on a GPU, by their pids outside any container. Returns
// nothing if NVML is absent or will not say. NVML does not make its caller a CUDA client.
std::optional<std::vector<pid_t>> ProcessesOnGpu(const std::string& uuid);

}  // namespace gpulane
