// The driver functions that the preload library stands in for. No CUDA header is needed for them:
// every argument of every one is an integer or a pointer, so one signature can forward them all,
// whichever toolkit a program was built with.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

// PLAIN(name, handler): takes no stream.
// STREAM(name, handler, argument): takes a stream there, and has a per-thread twin, name_ptsz.
// IMPLIED(name, handler): works on the default stream, and has a per-thread twin, name_ptds.
//
// Most of the last two kinds are here only because a pool changes what the default streams mean;
// see stream_order.h.
#define GPULANE_ENTRY_POINTS(PLAIN, STREAM, IMPLIED)          \
  PLAIN(cuGetProcAddress, GetProcAddress)                     \
  PLAIN(cuGetProcAddress_v2, GetProcAddress)                  \
  PLAIN(cuInit, Init)                                         \
  PLAIN(cuDeviceGetAttribute, GetDeviceAttribute)             \
  PLAIN(cuCtxSetCurrent, SetContext)                          \
  PLAIN(cuCtxPushCurrent_v2, SetContext)                      \
  PLAIN(cuCtxGetCurrent, GetContext)                          \
  PLAIN(cuCtxPopCurrent_v2, GetContext)                       \
  PLAIN(cuCtxDestroy_v2, DestroyContext)                      \
  PLAIN(cuDevicePrimaryCtxReset, ResetPrimary)                \
  PLAIN(cuDevicePrimaryCtxReset_v2, ResetPrimary)             \
  PLAIN(cuCtxSynchronize, SynchronizeContext)                 \
  PLAIN(cuCtxSynchronize_v2, SynchronizeNamedContext)         \
  PLAIN(cuStreamCreate, CreateStream)                         \
  PLAIN(cuStreamCreateWithPriority, CreateStreamWithPriority) \
  PLAIN(cuStreamDestroy_v2, DestroyStream)                    \
  PLAIN(cuMemAlloc_v2, Allocate)                              \
  PLAIN(cuMemCreate, Allocate)                                \
  PLAIN(cuMemAllocPitch_v2, AllocatePitched)                  \
  PLAIN(cuMemGetInfo_v2, GetMemoryInfo)                       \
  STREAM(cuLaunchKernel, LaunchKernel, 8)                     \
  STREAM(cuLaunchCooperativeKernel, LaunchKernel, 8)          \
  STREAM(cuLaunchKernelEx, LaunchConfigured, -1)              \
  STREAM(cuGraphLaunch, LaunchGraph, 1)                       \
  STREAM(cuMemcpyAsync, CopyInPieces, 3)                      \
  STREAM(cuMemcpyHtoDAsync_v2, CopyInPieces, 3)               \
  STREAM(cuMemcpyDtoHAsync_v2, CopyInPieces, 3)               \
  STREAM(cuMemcpyDtoDAsync_v2, CopyInPieces, 3)               \
  STREAM(cuMemcpy2DAsync_v2, Copy, 1)                         \
  STREAM(cuMemcpy3DAsync_v2, Copy, 1)                         \
  STREAM(cuMemcpy3DPeerAsync, Copy, 1)                        \
  STREAM(cuMemcpyPeerAsync, Copy, 5)                          \
  STREAM(cuMemcpyAtoHAsync_v2, Copy, 4)                       \
  STREAM(cuMemcpyHtoAAsync_v2, Copy, 4)                       \
  STREAM(cuMemcpyBatchAsync, Copy, 8)                         \
  STREAM(cuMemcpyBatchAsync_v2, Copy, 7)                      \
  STREAM(cuMemcpy3DBatchAsync, Copy, 4)                       \
  STREAM(cuMemcpy3DBatchAsync_v2, Copy, 3)                    \
  STREAM(cuStreamSynchronize, SynchronizeStream, 0)           \
  STREAM(cuStreamBeginCapture, BeginCapture, 0)               \
  STREAM(cuStreamBeginCapture_v2, BeginCapture, 0)            \
  STREAM(cuStreamBeginCaptureToGraph, BeginCapture, 0)        \
  STREAM(cuStreamEndCapture, EndCapture, 0)                   \
  STREAM(cuMemAllocAsync, AllocateOnStream, 2)                \
  STREAM(cuMemAllocFromPoolAsync, AllocateOnStream, 3)        \
  STREAM(cuStreamGetCtx, GetStreamContext, 0)                 \
  STREAM(cuEventRecord, Enqueue, 1)                           \
  STREAM(cuEventRecordWithFlags, Enqueue, 1)                  \
  STREAM(cuGLMapBufferObjectAsync_v2, Enqueue, 3)             \
  STREAM(cuGraphUpload, Enqueue, 1)                           \
  STREAM(cuGraphicsMapResources, Enqueue, 2)                  \
  STREAM(cuGraphicsUnmapResources, Enqueue, 2)                \
  STREAM(cuLaunchHostFunc, Enqueue, 0)                        \
  STREAM(cuMemBatchDecompressAsync, Enqueue, 4)               \
  STREAM(cuMemDiscardAndPrefetchBatchAsync, Enqueue, 7)       \
  STREAM(cuMemDiscardBatchAsync, Enqueue, 4)                  \
  STREAM(cuMemFreeAsync, Enqueue, 1)                          \
  STREAM(cuMemMapArrayAsync, Enqueue, 2)                      \
  STREAM(cuMemPrefetchAsync, Copy, 3)                         \
  STREAM(cuMemPrefetchAsync_v2, Copy, 4)                      \
  STREAM(cuMemPrefetchBatchAsync, Copy, 7)                    \
  STREAM(cuMemsetD8Async, Copy, 3)                            \
  STREAM(cuMemsetD16Async, Copy, 3)                           \
  STREAM(cuMemsetD32Async, Copy, 3)                           \
  STREAM(cuMemsetD2D8Async, Copy, 5)                          \
  STREAM(cuMemsetD2D16Async, Copy, 5)                         \
  STREAM(cuMemsetD2D32Async, Copy, 5)                         \
  STREAM(cuSignalExternalSemaphoresAsync, Enqueue, 3)         \
  STREAM(cuWaitExternalSemaphoresAsync, Enqueue, 3)           \
  STREAM(cuStreamAddCallback, Enqueue, 0)                     \
  STREAM(cuStreamAttachMemAsync, Enqueue, 0)                  \
  STREAM(cuStreamBatchMemOp, Enqueue, 0)                      \
  STREAM(cuStreamBatchMemOp_v2, Enqueue, 0)                   \
  STREAM(cuStreamQuery, Enqueue, 0)                           \
  STREAM(cuStreamWaitEvent, Enqueue, 0)                       \
  STREAM(cuStreamWaitValue32, Enqueue, 0)                     \
  STREAM(cuStreamWaitValue32_v2, Enqueue, 0)                  \
  STREAM(cuStreamWaitValue64, Enqueue, 0)                     \
  STREAM(cuStreamWaitValue64_v2, Enqueue, 0)                  \
  STREAM(cuStreamWriteValue32, Enqueue, 0)                    \
  STREAM(cuStreamWriteValue32_v2, Enqueue, 0)                 \
  STREAM(cuStreamWriteValue64, Enqueue, 0)                    \
  STREAM(cuStreamWriteValue64_v2, Enqueue, 0)                 \
  STREAM(cuStreamCopyAttributes, Describe, 0)                 \
  STREAM(cuStreamGetAttribute, Describe, 0)                   \
  STREAM(cuStreamSetAttribute, Describe, 0)                   \
  STREAM(cuStreamGetCaptureInfo, Describe, 0)                 \
  STREAM(cuStreamGetCaptureInfo_v2, Describe, 0)              \
  STREAM(cuStreamGetCaptureInfo_v3, Describe, 0)              \
  STREAM(cuStreamGetCtx_v2, Describe, 0)                      \
  STREAM(cuStreamGetDevice, Describe, 0)                      \
  STREAM(cuStreamGetFlags, Describe, 0)                       \
  STREAM(cuStreamGetId, Describe, 0)                          \
  STREAM(cuStreamGetPriority, Describe, 0)                    \
  STREAM(cuStreamIsCapturing, Describe, 0)                    \
  STREAM(cuStreamUpdateCaptureDependencies, Describe, 0)      \
  STREAM(cuStreamUpdateCaptureDependencies_v2, Describe, 0)   \
  IMPLIED(cuGLMapBufferObject_v2, Enqueue)                    \
  IMPLIED(cuMemcpy, CopyInPieces)                             \
  IMPLIED(cuMemcpyHtoD_v2, CopyInPieces)                      \
  IMPLIED(cuMemcpyDtoD_v2, CopyInPieces)                      \
  IMPLIED(cuMemcpyDtoH_v2, CopyToHost)                        \
  IMPLIED(cuMemcpy2D_v2, Copy)                                \
  IMPLIED(cuMemcpy2DUnaligned_v2, Copy)                       \
  IMPLIED(cuMemcpy3D_v2, Copy)                                \
  IMPLIED(cuMemcpy3DPeer, Copy)                               \
  IMPLIED(cuMemcpyPeer, Copy)                                 \
  IMPLIED(cuMemcpyAtoA_v2, Copy)                              \
  IMPLIED(cuMemcpyAtoD_v2, Copy)                              \
  IMPLIED(cuMemcpyAtoH_v2, Copy)                              \
  IMPLIED(cuMemcpyDtoA_v2, Copy)                              \
  IMPLIED(cuMemcpyHtoA_v2, Copy)                              \
  IMPLIED(cuMemsetD8_v2, Copy)                                \
  IMPLIED(cuMemsetD16_v2, Copy)                               \
  IMPLIED(cuMemsetD32_v2, Copy)                               \
  IMPLIED(cuMemsetD2D8_v2, Copy)                              \
  IMPLIED(cuMemsetD2D16_v2, Copy)                             \
  IMPLIED(cuMemsetD2D32_v2, Copy)

namespace gpulane::preload {

using Word = uintptr_t;
// cuLaunchKernel has the most. For a function with fewer, the rest are whatever lies there.
using Arguments = std::array<Word, 11>;
using DriverFunction = int (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

// One call of the program's, on its way to the driver.
struct Call {
  static constexpr int kNoStream = -1;
  static constexpr int kImpliedStream = -2;

  Arguments arguments;
  DriverFunction function = nullptr;
  // For a per-thread twin, the function whose default stream is the legacy one; else null.
  DriverFunction legacy_twin = nullptr;
  int stream_argument = kNoStream;

  template <typename T>
  T Get(size_t position) const {
    T value;
    std::memcpy(&value, &arguments[position], sizeof value);  // NOLINT(bugprone-sizeof-expression)
    return value;
  }
  void Set(size_t position, const void* pointer) {
    arguments[position] = reinterpret_cast<Word>(pointer);
  }

  int Forward() const {
    const Arguments& a = arguments;
    return function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
  }
};

// Each forwards the call once, or in pieces, or refuses it. They return a CUresult.
#define GPULANE_DECLARE_HANDLER(name, handler, ...) int handler(Call& call);
GPULANE_ENTRY_POINTS(GPULANE_DECLARE_HANDLER, GPULANE_DECLARE_HANDLER, GPULANE_DECLARE_HANDLER)
#undef GPULANE_DECLARE_HANDLER

// Whether this process belongs to a worker, and has a driver that gpulane can use. If not, calls
// pass straight through.
bool Active();
// After a fatal signal, keeps this thread from running any more of the program.
void StopIfDying();
// Whether this thread is inside one of these functions. Async-signal-safe.
bool InsideDriver();
// The program has been given a function to launch with that is not one of these.
void NoteUnknownEntryPoint(const char* name);

// The C library's dlsym, as if called from this library.
void* RealDlsym(void* handle, const char* name);

}  // namespace gpulane::preload
