#include "server/devices/nvml.h"

#include <dlfcn.h>

#include <cstdint>

namespace gpulane {
namespace {

// Not every CUDA toolkit has nvml.h, so this states the little of its ABI that is needed.
struct NvmlProcess {
  uint32_t pid;
  uint64_t used_memory;
  uint32_t gpu_instance;
  uint32_t compute_instance;
};

struct Nvml {
  int (*find_device)(const char* uuid, void** device) = nullptr;
  int (*list_processes)(void* device, uint32_t* count, NvmlProcess* processes) = nullptr;
};

template <typename Function>
bool Resolve(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

std::optional<Nvml> Load() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  int (*init)() = nullptr;
  Nvml nvml;
  const bool loaded =
      library != nullptr && Resolve(library, "nvmlInit_v2", init) &&
      Resolve(library, "nvmlDeviceGetHandleByUUID", nvml.find_device) &&
      Resolve(library, "nvmlDeviceGetComputeRunningProcesses_v3", nvml.list_processes);
  if (!loaded || init() != 0) return std::nullopt;
  return nvml;
}

}  // namespace

std::optional<std::vector<pid_t>> ProcessesOnGpu(const std::string& uuid) {
  static const std::optional<Nvml> nvml = Load();
  void* device = nullptr;
  std::vector<NvmlProcess> processes(512);
  auto count = static_cast<uint32_t>(processes.size());
  if (!nvml || nvml->find_device(uuid.c_str(), &device) != 0 ||
      nvml->list_processes(device, &count, processes.data()) != 0) {
    return std::nullopt;
  }
  std::vector<pid_t> pids(count);
  for (uint32_t i = 0; i < count; ++i) pids[i] = static_cast<pid_t>(processes[i].pid);
  return pids;
}

}  // namespace gpulane
