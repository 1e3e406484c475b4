#include "worker/driver/driver.h"

#include <dlfcn.h>

#include <string>

#include "worker/driver/job_error.h"

namespace gpulane::cuda {
namespace {

std::string VersionText(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

template <typename Function>
void Resolve(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  // Toolkit 12.8 renamed this one, with the same arguments, and driver 535 has the old name only.
  if (function == nullptr && std::string(name) == "cuEventElapsedTime_v2")
    return Resolve(library, "cuEventElapsedTime", function);
  if (function == nullptr) {
    throw JobError(std::string("the NVIDIA driver lacks ") + name + "; install one for CUDA " +
                   VersionText(CUDA_VERSION) + ", or build gpulane with an older toolkit");
  }
}

const char* Advice(CUresult result) {
  switch (result) {
    case CUDA_ERROR_NO_DEVICE:
      return "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";
    case CUDA_ERROR_OUT_OF_MEMORY:
      return "GPU memory is short; raise --memory (a context alone takes about 500 MiB), or "
             "shrink the workload";
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
      return "the GPU is in an exclusive compute mode, and another process has it; use a policy "
             "with MPS, or the default compute mode";
    case CUDA_ERROR_MPS_CONNECTION_FAILED:
    case CUDA_ERROR_MPS_RPC_FAILURE:
    case CUDA_ERROR_MPS_SERVER_NOT_READY:
      return "the MPS server is not serving; `gpuctl status` says why";
    case CUDA_ERROR_MPS_MAX_CLIENTS_REACHED:
    case CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED:
      return "the MPS server is full; stop a worker, or use another GPU";
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
      return "it was terminated through MPS";
    default:
      return "under MPS, any client's GPU fault reaches all the others; see dmesg";
  }
}

// What a GPU fault, whoever's it was, or the end of the MPS server looks like.
bool LosesTheContext(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_MPS_CONNECTION_FAILED:
    case CUDA_ERROR_MPS_RPC_FAILURE:
    case CUDA_ERROR_MPS_SERVER_NOT_READY:
    case CUDA_ERROR_UNKNOWN:
      return true;
    default:
      return result == CUDA_ERROR_ASSERT ||
             (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
  }
}

}  // namespace

DriverApi Load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) {
    throw JobError(
        "the NVIDIA driver (libcuda.so.1) is not installed; install it, or start the container "
        "with --gpus");
  }
  decltype(&cuDriverGetVersion) get_version = nullptr;
  Resolve(library, "cuDriverGetVersion", get_version);
  int version = 0;
  if (get_version(&version) == CUDA_SUCCESS && version / 1000 < CUDA_VERSION / 1000) {
    throw JobError("the NVIDIA driver supports CUDA " + VersionText(version) +
                   ", and gpulane was built with " + VersionText(CUDA_VERSION) +
                   "; update the driver, or build with an older toolkit");
  }
  DriverApi api;
#define GPULANE_QUOTE(name) #name
#define GPULANE_RESOLVE(name) Resolve(library, GPULANE_QUOTE(name), api.name);
  GPULANE_DRIVER_FUNCTIONS(GPULANE_RESOLVE)
#define GPULANE_RESOLVE_IF_PRESENT(name) \
  api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, GPULANE_QUOTE(name)));
  GPULANE_OPTIONAL_FUNCTIONS(GPULANE_RESOLVE_IF_PRESENT)
  return api;
}

void ThrowDriverError(CUresult result, const char* call) {
  const char* name = nullptr;
  if (Api().cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown error";
  const std::string text = std::string(call) + " failed with " + name + " (" +
                           std::to_string(result) + "): " + Advice(result);
  if (LosesTheContext(result)) throw DeviceLost(text);
  throw JobError(text);
}

}  // namespace gpulane::cuda
