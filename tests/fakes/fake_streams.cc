// The half of a stand-in for libcuda.so.1 that runs work. Streams are queues that advance, on the
// caller's thread, whenever they are used; kernels are the CPU's version of the real ones.

#include <cstring>
#include <deque>
#include <thread>

#include "common/abi/clock.h"
#include "tests/fakes/fake_client.h"
#include "worker/workloads/arithmetic.h"
#include "worker/workloads/cuda/kernels.h"

namespace fakes = gpulane::fakes;
namespace cuda = gpulane::cuda;

struct CUstream_st {
  // Each returns false while it has to wait.
  std::deque<std::function<bool()>> steps;

  CUresult Advance() {
    if (const CUresult error = fakes::ThisClient().Health(); error != CUDA_SUCCESS) return error;
    while (!steps.empty() && !fakes::IsOn(fakes::kHang) && steps.front()()) steps.pop_front();
    return steps.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  }
};

struct CUevent_st {
  CUstream stream = nullptr;
  uint64_t time_ns = 0;
};

struct CUfunc_st {
  const char* name;
  std::function<void()> (*bind)(const void* arguments, uint64_t threads);
};

namespace {

// Another epoch, and 100 ppm fast.
uint64_t GpuNowNs() {
  const int64_t now_ns = gpulane::NowNs();
  return now_ns + now_ns / 10'000 + 1'700'000'000 * gpulane::kSecond;
}

CUstream_st& Resolve(CUstream stream) {
  static CUstream_st legacy;
  return stream == nullptr ? legacy : *stream;
}

CUresult Enqueue(CUstream stream, std::function<bool()> step) {
  Resolve(stream).steps.push_back(std::move(step));
  const CUresult result = Resolve(stream).Advance();
  return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
}

CUresult EnqueueWork(CUstream stream, std::function<void()> work) {
  return Enqueue(stream, [work = std::move(work)] {
    work();
    return true;
  });
}

void Run(const cuda::ReadClocks& clocks, uint64_t) {
  *clocks.reading = {*clocks.host_now, GpuNowNs()};
}

void Stamp(const cuda::JobStamps& stamps, uint64_t started_ns) {
  if (stamps.start != nullptr) stamps.start->first = started_ns;
  if (stamps.end != nullptr) stamps.end->second = GpuNowNs();
}

void Run(const cuda::MoveBytes& move, uint64_t) {
  const uint64_t started_ns = GpuNowNs();
  std::memcpy(move.to, move.from, move.bytes);
  Stamp(move.stamps, started_ns);
}

void Run(const cuda::FillPattern& fill, uint64_t) {
  for (uint64_t i = 0; i < fill.count; ++i) fill.words[i] = gpulane::PatternWord(i);
}

void Run(const cuda::RunFma& fma, uint64_t threads) {
  const uint64_t started_ns = GpuNowNs();
  const uint32_t iterations = fma.iterations + (fakes::IsOn(fakes::kMiscompute) ? 1 : 0);
  for (uint64_t i = 0; i < threads; ++i) {
    fma.results[i] =
        gpulane::FmaChain(fma.resume ? fma.results[i] : gpulane::PatternValue(i), iterations);
  }
  Stamp(fma.stamps, started_ns);
}

template <typename Arguments>
CUfunc_st Kernel() {
  return {Arguments::kKernel, [](const void* arguments, uint64_t threads) -> std::function<void()> {
            return
                [copy = *static_cast<const Arguments*>(arguments), threads] { Run(copy, threads); };
          }};
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  *module = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  static std::array kernels = {Kernel<cuda::ReadClocks>(), Kernel<cuda::MoveBytes>(),
                               Kernel<cuda::FillPattern>(), Kernel<cuda::RunFma>()};
  for (CUfunc_st& kernel : kernels) {
    *function = &kernel;
    if (std::strcmp(kernel.name, name) == 0) return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads,
                        unsigned, unsigned, unsigned, CUstream stream, void** arguments, void**) {
  return EnqueueWork(stream, function->bind(arguments[0], uint64_t{blocks} * threads));
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned) {
  return posix_memalign(pointer, 4096, bytes) == 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  void* pointer = nullptr;
  const CUresult result = cuMemHostAlloc(&pointer, bytes, 0);
  *address = reinterpret_cast<CUdeviceptr>(pointer);
  return result;
}

CUresult cuMemFreeHost(void* pointer) {
  std::free(pointer);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeHost(reinterpret_cast<void*>(address)); }

CUresult cuMemHostRegister(void*, size_t, unsigned) { return CUDA_SUCCESS; }
CUresult cuMemHostUnregister(void*) { return CUDA_SUCCESS; }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned) {
  *address = reinterpret_cast<CUdeviceptr>(pointer);
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned flags) {
  if (flags != CU_STREAM_WAIT_VALUE_GEQ) return CUDA_ERROR_NOT_SUPPORTED;
  return Enqueue(stream, [=] {
    return static_cast<int32_t>(*reinterpret_cast<volatile uint32_t*>(address) - value) >= 0;
  });
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned) {
  return EnqueueWork(stream, [=] { *reinterpret_cast<uint32_t*>(address) = value; });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return EnqueueWork(stream, [=] { std::memcpy(reinterpret_cast<void*>(to), from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return EnqueueWork(stream, [=] { std::memcpy(to, reinterpret_cast<void*>(from), bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return EnqueueWork(stream, [=] { std::memset(reinterpret_cast<void*>(to), value, bytes); });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) {
  *stream = new CUstream_st;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) { return Resolve(stream).Advance(); }

CUresult cuStreamSynchronize(CUstream stream) {
  CUresult result = CUDA_SUCCESS;
  while ((result = cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return result;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  *event = {.stream = stream};
  return EnqueueWork(stream, [event] { event->time_ns = GpuNowNs(); });
}

CUresult cuEventQuery(CUevent event) {
  const CUresult result = cuStreamQuery(event->stream);
  return result == CUDA_ERROR_NOT_READY && event->time_ns != 0 ? CUDA_SUCCESS : result;
}

CUresult cuEventElapsedTime(float* ms, CUevent from, CUevent to) {
  if (from->time_ns == 0 || to->time_ns == 0) return CUDA_ERROR_NOT_READY;
  *ms = static_cast<float>(static_cast<double>(static_cast<int64_t>(to->time_ns - from->time_ns)) /
                           1e6);
  return CUDA_SUCCESS;
}
