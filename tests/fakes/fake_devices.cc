// The part of a stand-in for libcuda.so.1 that finds devices and attaches to MPS. As on driver 580,
// a percentage rounds down to an even number of SMs and can only lower the server's, and a client
// that cannot reach its daemon silently runs without it.

#include <dlfcn.h>
#include <poll.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <sstream>
#include <utility>

#include "tests/fakes/fake_checkpoints.h"
#include "tests/fakes/fake_client.h"

namespace gpulane::fakes {

Client& ThisClient() {
  static auto* const client = new Client;  // A library's thread may call after exit has begun.
  return *client;
}

CUresult Client::Health() {
  // Every call of a locked process waits.
  static const bool parkable = IsOn(kCountsMemory);
  while (parkable && StateOf(getpid()) != kRunning) usleep(1000);
  if (daemon < 0 && !visible_gpus.empty() &&
      IsOn(kFaultOutsideMps + Uuid(Variable(kWorldVariable), CurrentGpu())))
    error = CUDA_ERROR_ILLEGAL_ADDRESS;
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

std::string UuidOf(int gpu) { return Uuid(Variable(kWorldVariable), gpu); }

// As the driver reads CUDA_VISIBLE_DEVICES: positions among `known`, or the beginnings of UUIDs,
// up to the first entry that is neither.
std::vector<int> Choose(const std::vector<int>& known, const std::string& list) {
  std::vector<int> chosen;
  std::istringstream names(list);
  for (std::string name; std::getline(names, name, ',');) {
    size_t position = 0;
    while (position < known.size() && name != std::to_string(position) &&
           !(name.starts_with("GPU-") && UuidOf(known[position]).starts_with(name)))
      ++position;
    if (position == known.size()) break;
    chosen.push_back(known[position]);
  }
  return chosen;
}

CUresult Attach(Client& client, std::string& visible) {
  Send(client.daemon, "attach");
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
  if (!client.visible_gpus.empty()) return CUDA_SUCCESS;
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  std::vector<int> known(fakes::kGpus);
  std::iota(known.begin(), known.end(), 0);
  if (fakes::IsOn(fakes::kSecondIsFaster) && fakes::Variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID")
    std::swap(known[0], known[1]);
  // Where MPS is out of reach there is one GPU, so that nothing else gives the client away.
  std::string all = fakes::IsOn(fakes::kUnreachable) ? "0" : "0,1";
  client.daemon = fakes::IsOn(fakes::kUnreachable) ? -1 : fakes::ConnectToDaemon();
  if (client.daemon >= 0) {
    if (const CUresult result = fakes::Attach(client, all); result != CUDA_SUCCESS) return result;
    // A client numbers only the daemon's GPUs.
    known = fakes::Choose(known, all);
  }
  client.visible_gpus = fakes::Choose(known, chosen == nullptr ? all : chosen);
  return client.visible_gpus.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = static_cast<int>(ThisClient().visible_gpus.size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return std::cmp_less(ordinal, ThisClient().visible_gpus.size()) ? CUDA_SUCCESS
                                                                  : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  std::memcpy(
      uuid,
      fakes::UuidBytes(fakes::Variable(fakes::kWorldVariable), ThisClient().visible_gpus.at(device))
          .data(),
      sizeof *uuid);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, length, "Fake GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* address, int length, CUdevice device) {
  std::snprintf(address, length, "0000:%02X:00.0", 0x3b + ThisClient().visible_gpus.at(device));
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
      return fakes::IsOn(fakes::kOldDaemon) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = 9;
      return CUDA_SUCCESS;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

// As on driver 580, this gives the very functions that the library exports.
CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t flags,
                          CUdriverProcAddressQueryResult*) {
  void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto find = reinterpret_cast<void* (*)(void*, const char*)>(
      dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.34"));
  const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  *function = nullptr;
  for (const std::string suffix : {"_v2_ptsz", "_ptsz", "_v2", ""}) {
    if (*function == nullptr && (per_thread || !suffix.ends_with("_ptsz")))
      *function = find(self, (name + suffix).c_str());
  }
  return *function == nullptr ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}
