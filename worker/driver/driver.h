// The CUDA driver API, loaded at run time so that its absence is an ordinary error.
#pragma once

#include <cuda.h>

namespace gpulane::cuda {

// cuda.h maps many of these names to versioned ones, here as everywhere else.
#define GPULANE_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent)                \
  X(cuCtxGetDevice)                 \
  X(cuCtxGetStreamPriorityRange)    \
  X(cuCtxSetCurrent)                \
  X(cuCtxSynchronize)               \
  X(cuDeviceGet)                    \
  X(cuDeviceGetAttribute)           \
  X(cuDeviceGetCount)               \
  X(cuDeviceGetName)                \
  X(cuDeviceGetPCIBusId)            \
  X(cuDeviceGetUuid)                \
  X(cuDevicePrimaryCtxRelease)      \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuDeviceTotalMem)               \
  X(cuEventCreate)                  \
  X(cuEventDestroy)                 \
  X(cuEventElapsedTime)             \
  X(cuEventQuery)                   \
  X(cuEventRecord)                  \
  X(cuEventSynchronize)             \
  X(cuGetErrorName)                 \
  X(cuGraphDestroy)                 \
  X(cuGraphExecDestroy)             \
  X(cuGraphInstantiateWithFlags)    \
  X(cuGraphLaunch)                  \
  X(cuGraphUpload)                  \
  X(cuInit)                         \
  X(cuLaunchKernel)                 \
  X(cuMemAlloc)                     \
  X(cuMemAllocManaged)              \
  X(cuMemFree)                      \
  X(cuMemFreeHost)                  \
  X(cuMemHostAlloc)                 \
  X(cuMemHostGetDevicePointer)      \
  X(cuMemHostRegister)              \
  X(cuMemHostUnregister)            \
  X(cuMemcpyDtoHAsync)              \
  X(cuMemcpyHtoDAsync)              \
  X(cuMemsetD8Async)                \
  X(cuModuleGetFunction)            \
  X(cuModuleLoadData)               \
  X(cuModuleUnload)                 \
  X(cuStreamBeginCapture)           \
  X(cuStreamCreateWithPriority)     \
  X(cuStreamDestroy)                \
  X(cuStreamEndCapture)             \
  X(cuStreamGetCtx)                 \
  X(cuStreamIsCapturing)            \
  X(cuStreamQuery)                  \
  X(cuStreamSynchronize)            \
  X(cuStreamWaitValue32)            \
  X(cuStreamWriteValue32)           \
  X(cuStreamWaitEvent)              \
  X(cuThreadExchangeStreamCaptureMode)

// Older drivers lack these, and then they are null.
#define GPULANE_OPTIONAL_FUNCTIONS(X) \
  X(cuCtxGetLimit)                    \
  X(cuDeviceGetGraphMemAttribute)     \
  X(cuFuncGetName)                    \
  X(cuKernelGetName)                  \
  X(cuGraphChildGraphNodeGetGraph)    \
  X(cuGraphGetNodes)                  \
  X(cuGraphKernelNodeGetParams)       \
  X(cuGraphMemAllocNodeGetParams)     \
  X(cuGraphNodeGetType)               \
  X(cuDeviceGetMemPool)               \
  X(cuMemPoolGetAttribute)            \
  X(cuCtxFromGreenCtx)                \
  X(cuDevResourceGenerateDesc)        \
  X(cuDevSmResourceSplitByCount)      \
  X(cuDeviceGetDevResource)           \
  X(cuGreenCtxCreate)                 \
  X(cuGreenCtxDestroy)                \
  X(cuGreenCtxGetDevResource)

struct DriverApi {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument names a member.
#define GPULANE_DECLARE(name) decltype(&::name) name = nullptr;
  GPULANE_DRIVER_FUNCTIONS(GPULANE_DECLARE)
  GPULANE_OPTIONAL_FUNCTIONS(GPULANE_DECLARE)
#undef GPULANE_DECLARE
};

// Throws JobError if there is no driver, or it is too old.
DriverApi Load();
// Loads it on first use.
inline const DriverApi& Api() {
  static const DriverApi api = Load();
  return api;
}

[[noreturn]] void ThrowDriverError(CUresult result, const char* call);

inline void Check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) ThrowDriverError(result, call);
}

// For queries: whether the work has ended. Throws if it has failed.
inline bool Ended(CUresult result, const char* call) {
  if (result == CUDA_ERROR_NOT_READY) return false;
  Check(result, call);
  return true;
}

}  // namespace gpulane::cuda

#define GPULANE_CUDA(function, ...) \
  ::gpulane::cuda::Check(::gpulane::cuda::Api().function(__VA_ARGS__), #function)
