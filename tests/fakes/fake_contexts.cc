// The part of a stand-in for libcuda.so.1 that has contexts, green ones included.

#include <algorithm>

#include "tests/fakes/fake_client.h"

using gpulane::fakes::ThisClient;
namespace fakes = gpulane::fakes;

namespace {

thread_local CUcontext current = nullptr;

}  // namespace

int fakes::GreenSms() {
  const auto context = reinterpret_cast<uintptr_t>(current);
  return context < kPrimaryContext ? static_cast<int>(context) : 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  *context = reinterpret_cast<CUcontext>(fakes::kPrimaryContext);
  // The limit includes the context, which takes about 500 MiB.
  const std::string limit = fakes::Variable("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT");
  const bool too_small =
      ThisClient().daemon >= 0 && !limit.empty() && std::stol(limit.substr(2)) < 500;
  return too_small ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxReset(CUdevice) { return CUDA_SUCCESS; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current;
  return CUDA_SUCCESS;
}

// The first version, whose signature no toolkit has changed.
extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice) {
  *context = current = reinterpret_cast<CUcontext>(2 * fakes::kPrimaryContext);
  return CUDA_SUCCESS;
}

// A green context, and its description, are here just a number of SMs.
CUresult cuDeviceGetDevResource(CUdevice, CUdevResource* resource, CUdevResourceType) {
  resource->sm.smCount = ThisClient().sms;
  return fakes::IsOn(fakes::kNoGreenContexts) ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* groups, unsigned* count,
                                     const CUdevResource* whole, CUdevResource* left,
                                     unsigned flags, unsigned) {
  const unsigned size = flags == CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING ? 2 : 8;
  // An H100 has 15 groups of 8.
  *count = std::min(*count, size == 8 ? 15 : whole->sm.smCount / size);
  if (left != nullptr) left->sm.smCount = whole->sm.smCount - *count * size;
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

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  *context = reinterpret_cast<CUcontext>(green);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx) { return CUDA_SUCCESS; }

CUresult cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return CUDA_SUCCESS;
}
