// The half of a stand-in for libcuda.so.1 that finds devices and attaches to MPS. As on driver 580,
// a percentage rounds down to an even number of SMs and can only lower the server's, and a client
// that cannot reach its daemon silently runs without it.

#include <poll.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <sstream>

#include "tests/fakes/fake_client.h"

namespace gpulane::fakes {

Client& ThisClient() {
  static Client client;
  return client;
}

CUresult Client::Health() {
  if (error != CUDA_SUCCESS || daemon < 0) return error;
  if (pollfd news{.fd = daemon, .events = POLLIN}; poll(&news, 1, 0) > 0) {
    error =
        Receive(daemon) == "810" ? CUDA_ERROR_MPS_CLIENT_TERMINATED : CUDA_ERROR_MPS_RPC_FAILURE;
  } else if (IsOn(kFault + Uuid(Variable(kWorldVariable), visible_gpus[0]))) {
    error = CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  return error;
}

namespace {

CUresult Attach(Client& client, std::string& visible) {
  Send(client.daemon, "attach " + std::to_string(getpid()));
  std::istringstream reply(Receive(client.daemon));
  int result = CUDA_ERROR_MPS_CONNECTION_FAILED;
  double percent = 100;
  reply >> result >> visible >> percent;
  if (result != CUDA_SUCCESS) {
    close(client.daemon);
    return static_cast<CUresult>(result);
  }
  const std::string own = Variable("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
  if (!own.empty()) percent = std::min(percent, std::stod(own));
  client.sms = static_cast<int>(percent * kSms / 100) / 2 * 2;
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace gpulane::fakes

using gpulane::fakes::ThisClient;
namespace fakes = gpulane::fakes;

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult, const char** name) {
  *name = "a fake error";
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) {
  fakes::Client& client = ThisClient();
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  std::string visible = chosen == nullptr ? "0,1" : chosen;
  client.daemon = fakes::IsOn(fakes::kUnreachable) ? -1 : fakes::ConnectToDaemon();
  if (client.daemon >= 0) {
    if (const CUresult result = fakes::Attach(client, visible); result != CUDA_SUCCESS)
      return result;
  } else if (fakes::IsOn(fakes::kUnreachable) && chosen == nullptr) {
    visible = "0";  // As on a node with one GPU, where nothing else gives the client away.
  }
  std::istringstream names(visible);
  for (std::string name; std::getline(names, name, ',');) {
    for (int gpu = 0; gpu < fakes::kGpus; ++gpu) {
      if (name == std::to_string(gpu) ||
          name == fakes::Uuid(fakes::Variable(fakes::kWorldVariable), gpu)) {
        client.visible_gpus.push_back(gpu);
      }
    }
  }
  return client.visible_gpus.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = static_cast<int>(ThisClient().visible_gpus.size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ThisClient().visible_gpus.at(ordinal);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  std::memcpy(uuid, fakes::UuidBytes(fakes::Variable(fakes::kWorldVariable), device).data(),
              sizeof *uuid);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, length, "Fake GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* address, int length, CUdevice device) {
  std::snprintf(address, length, "0000:%02X:00.0", 0x3b + device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  *bytes = size_t{80} << 30;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      *value = ThisClient().sms;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
      *value = ThisClient().daemon >= 0 ? 1 : 0;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = 9;
      return CUDA_SUCCESS;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  *context = nullptr;
  // The limit includes the context, which takes about 500 MiB.
  const std::string limit = fakes::Variable("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT");
  const bool too_small =
      ThisClient().daemon >= 0 && !limit.empty() && std::stol(limit.substr(2)) < 500;
  return too_small ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }

CUresult cuCtxGetCurrent(CUcontext*) { return CUDA_SUCCESS; }

// A green context, and its description, are here just a number of SMs.
CUresult cuDeviceGetDevResource(CUdevice, CUdevResource* resource, CUdevResourceType) {
  resource->sm.smCount = ThisClient().sms;
  return fakes::IsOn(fakes::kNoGreenContexts) ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* groups, unsigned* count,
                                     const CUdevResource* whole, CUdevResource*, unsigned flags,
                                     unsigned) {
  const unsigned size = flags == CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING ? 2 : 8;
  *count = std::min(*count, whole->sm.smCount / size);
  for (unsigned i = 0; i < *count; ++i) groups[i].sm.smCount = size;
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* description, CUdevResource* groups,
                                   unsigned count) {
  *description = reinterpret_cast<CUdevResourceDesc>(uintptr_t{count} * groups->sm.smCount);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc description, CUdevice, unsigned) {
  *green = reinterpret_cast<CUgreenCtx>(description);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx green, CUdevResource* resource, CUdevResourceType) {
  resource->sm.smCount = reinterpret_cast<uintptr_t>(green);
  return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext*, CUgreenCtx) { return CUDA_SUCCESS; }
CUresult cuGreenCtxDestroy(CUgreenCtx) { return CUDA_SUCCESS; }

CUresult cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return CUDA_SUCCESS;
}
