// The part of a stand-in for libcuda.so.1 that runs work. Streams are queues that advance, on the
// caller's thread, whenever any is used. No stream is ordered with the legacy one, and a green
// context has no per-thread stream, both as in a green context on driver 580.

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/fakes/fake_client.h"

namespace fakes = gpulane::fakes;
using fakes::EnqueueWork;
using fakes::Step;

struct CUstream_st {
  int priority = 0;
  unsigned flags = 0;
  CUcontext context = nullptr;  // Null for the default streams.
  std::deque<Step> steps;
  CUgraph capture = nullptr;
  bool spoiled = false;
};

struct CUevent_st {
  std::shared_ptr<uint64_t> time_ns;  // Of its latest recording; 0 until that has happened.
};

namespace {

// Neither is ever destroyed, because a library's thread may call after exit has begun.
auto& mutex = *new std::recursive_mutex;
auto& streams = *new std::deque<CUstream_st>(fakes::kGpus);  // Each device's legacy one is first.
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUstream_st* Resolve(CUstream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY) return &streams[fakes::CurrentDevice()];
  if (stream != CU_STREAM_PER_THREAD) return stream;
  thread_local CUstream_st* const own = &streams.emplace_back();
  return fakes::GreenSms() > 0 ? nullptr : own;
}

CUresult Advance() {
  if (const CUresult error = fakes::ThisClient().Health(); error != CUDA_SUCCESS) return error;
  for (CUstream_st& stream : streams) {
    while (!stream.steps.empty() && !fakes::IsOn(fakes::kHang) && stream.steps.front()())
      stream.steps.pop_front();
  }
  return CUDA_SUCCESS;
}

template <typename Body>
CUresult With(CUstream stream, Body body) {
  const std::scoped_lock lock(mutex);
  CUstream_st* resolved = Resolve(stream);
  if (const CUresult error = fakes::ContextHealth(); error != CUDA_SUCCESS) return error;
  return resolved == nullptr ? CUDA_ERROR_INVALID_HANDLE : body(*resolved);
}

CUresult Enqueue(CUstream stream, Step step) {
  return With(stream, [&](CUstream_st& resolved) {
    if (resolved.capture != nullptr) {
      resolved.capture->steps.push_back(std::move(step));
    } else {
      resolved.steps.push_back(std::move(step));
    }
    return Advance();
  });
}

CUresult Launch(CUfunction function, uint64_t threads, CUstream stream, void** arguments) {
  return With(stream, [&](CUstream_st& resolved) {
    return Enqueue(stream, function->bind(arguments[0], threads, resolved.priority));
  });
}

template <typename Query>
CUresult Await(Query query) {
  CUresult result = CUDA_SUCCESS;
  while ((result = query()) == CUDA_ERROR_NOT_READY)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return result;
}

CUresult ReadyIf(const std::function<bool()>& ready) {
  const std::scoped_lock lock(mutex);
  if (const CUresult error = Advance(); error != CUDA_SUCCESS) return error;
  return ready() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUstream PerThread(CUstream stream) { return stream == nullptr ? CU_STREAM_PER_THREAD : stream; }

}  // namespace

CUresult fakes::EnqueueWork(CUstream stream, std::function<void()> work) {
  return Enqueue(stream, [work = std::move(work)] {
    work();
    return true;
  });
}

CUresult fakes::RefuseDuringCapture() {
  const std::scoped_lock lock(mutex);
  CUresult result = CUDA_SUCCESS;
  for (CUstream_st& stream : streams) {
    if (stream.capture == nullptr || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    stream.spoiled = true;
    result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return result;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

// Loading a kernel waits for the context's work, and meanwhile other threads' calls wait too.
CUresult cuFuncLoad(CUfunction) {
  const std::scoped_lock lock(mutex);
  return cuCtxSynchronize();
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads,
                        unsigned, unsigned, unsigned, CUstream stream, void** arguments, void**) {
  return Launch(function, uint64_t{blocks} * threads, stream, arguments);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned,
                                   unsigned, unsigned, unsigned, CUstream stream,
                                   void** arguments) {
  return Launch(function, 1, stream, arguments);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void**) {
  return Launch(function, 1, config->hStream, arguments);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return With(stream, [](CUstream_st& resolved) {
    resolved.capture = new CUgraph_st;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return With(stream, [&](CUstream_st& resolved) {
    *graph = std::exchange(resolved.capture, nullptr);
    fakes::Trace("graph of " + std::to_string((*graph)->steps.size()));
    return std::exchange(resolved.spoiled, false) ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                                  : CUDA_SUCCESS;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return With(stream, [&](CUstream_st& resolved) {
    *status = resolved.capture == nullptr ? CU_STREAM_CAPTURE_STATUS_NONE
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    // NVIDIA's manual says that this call may return an earlier launch's error.
    return fakes::ThisClient().error;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* ready, CUgraph graph, unsigned long long) {
  *ready = reinterpret_cast<CUgraphExec>(new CUgraph_st(*graph));
  return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec, CUstream) { return CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}
CUresult cuGraphExecDestroy(CUgraphExec graph) {
  return cuGraphDestroy(reinterpret_cast<CUgraph>(graph));
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  CUresult result = CUDA_SUCCESS;
  if (fakes::IsOn(fakes::kTraceReplays)) fakes::Trace("replay");
  for (const Step& step : reinterpret_cast<CUgraph>(graph)->steps) result = Enqueue(stream, step);
  return result;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned flags) {
  if (flags != CU_STREAM_WAIT_VALUE_GEQ) return CUDA_ERROR_NOT_SUPPORTED;
  fakes::Trace("wait");
  return Enqueue(stream, [=] {
    return static_cast<int32_t>(*reinterpret_cast<volatile uint32_t*>(address) - value) >= 0;
  });
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned) {
  return EnqueueWork(stream, [=] { *reinterpret_cast<uint32_t*>(address) = value; });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  const std::scoped_lock lock(mutex);
  *stream = &streams.emplace_back(
      CUstream_st{priority, fakes::GreenSms() > 0 ? unsigned{CU_STREAM_NON_BLOCKING} : flags});
  return cuCtxGetCurrent(&(*stream)->context);
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned flags, int priority) {
  cuStreamCreateWithPriority(stream, flags, priority);
  return cuCtxFromGreenCtx(&(*stream)->context, green);
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

// Its work goes on.
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return With(stream, [&](CUstream_st& resolved) {
    *context = resolved.context;
    return *context == nullptr ? cuCtxGetCurrent(context) : CUDA_SUCCESS;
  });
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* green) {
  CUcontext context = nullptr;
  const CUresult result = cuStreamGetCtx(stream, &context);
  *green = fakes::GreenSms(context) > 0 ? reinterpret_cast<CUgreenCtx>(context) : nullptr;
  return result;
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
  return With(stream, [&](CUstream_st& resolved) {
    *flags = resolved.context == nullptr && fakes::GreenSms() > 0 ? 1 : resolved.flags;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamGetPriority(CUstream stream, int* priority) {
  return With(stream, [&](CUstream_st& resolved) {
    *priority = resolved.priority;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return With(stream, [](CUstream_st& resolved) {
    if (resolved.capture == nullptr) return ReadyIf([&] { return resolved.steps.empty(); });
    resolved.spoiled = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return Await([&] { return cuStreamQuery(stream); });
}

// The primary context waits for its green ones, and a green one only for itself.
CUresult cuCtxSynchronize() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  const auto idle = [&](const CUstream_st& stream) {
    return stream.steps.empty() ||
           (fakes::GreenSms() > 0 && stream.context != nullptr && stream.context != context);
  };
  return Await([&] { return ReadyIf([&] { return std::ranges::all_of(streams, idle); }); });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  *event = new CUevent_st;
  return fakes::ContextHealth();
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const std::scoped_lock lock(mutex);
  event->time_ns = std::make_shared<uint64_t>(0);
  return EnqueueWork(stream, [time_ns = event->time_ns] { *time_ns = fakes::GpuNowNs(); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  const std::scoped_lock lock(mutex);
  return Enqueue(stream, [time_ns = event->time_ns] { return !time_ns || *time_ns != 0; });
}

CUresult cuEventQuery(CUevent event) {
  return ReadyIf([&] { return !event->time_ns || *event->time_ns != 0; });
}

CUresult cuEventSynchronize(CUevent event) {
  return Await([&] { return cuEventQuery(event); });
}

CUresult cuEventElapsedTime(float* ms, CUevent from, CUevent to) {
  const std::scoped_lock lock(mutex);
  if (!from->time_ns || !to->time_ns) return CUDA_ERROR_INVALID_HANDLE;
  if (const CUresult result = ReadyIf([&] { return *from->time_ns != 0 && *to->time_ns != 0; });
      result != CUDA_SUCCESS)
    return result;
  *ms = static_cast<float>(
      static_cast<double>(static_cast<int64_t>(*to->time_ns - *from->time_ns)) / 1e6);
  return CUDA_SUCCESS;
}

extern "C" {

CUresult cuLaunchKernel_ptsz(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                             unsigned, unsigned, CUstream stream, void** arguments, void**) {
  return Launch(function, 1, PerThread(stream), arguments);
}

CUresult cuLaunchCooperativeKernel_ptsz(CUfunction function, unsigned, unsigned, unsigned, unsigned,
                                        unsigned, unsigned, unsigned, CUstream stream,
                                        void** arguments) {
  return Launch(function, 1, PerThread(stream), arguments);
}

CUresult cuLaunchKernelEx_ptsz(const CUlaunchConfig* config, CUfunction function, void** arguments,
                               void**) {
  return Launch(function, 1, PerThread(config->hStream), arguments);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream) {
  return cuGraphLaunch(graph, PerThread(stream));
}

CUresult cuStreamSynchronize_ptsz(CUstream stream) {
  return cuStreamSynchronize(PerThread(stream));
}

}  // extern "C"
