#include "worker/workloads/cuda/buffers.h"

#include <algorithm>

#include "worker/workloads/checks.h"

extern "C" const char gpulane_workload_kernels[];

namespace gpulane::cuda {

Module LoadWorkloadKernels() { return Module(gpulane_workload_kernels); }

void Fill(const Module& kernels, const FillPattern& pattern) {
  Kernel<FillPattern>(kernels).Launch(nullptr, 1024, 256, pattern);
  GPULANE_CUDA(cuStreamSynchronize, nullptr);
}

void Spoil(void* device_pointer, uint64_t bytes, CUstream stream) {
  GPULANE_CUDA(cuMemsetD8Async, DeviceAddress(device_pointer), kSpoiled, bytes, stream);
  GPULANE_CUDA(cuStreamSynchronize, stream);
}

void CheckPatternAndSpoil(uint32_t* device_words, uint64_t count, CUstream stream) {
  constexpr uint64_t kStretches = 4;
  const uint64_t length = std::min<uint64_t>(count, 1 << 14);
  for (uint64_t i = 0; i < kStretches; ++i) {
    const uint64_t first = i * (count - length) / (kStretches - 1);
    CheckPattern(Download(device_words + first, length, stream), first);
  }
  Spoil(device_words, count * sizeof(uint32_t), stream);
}

}  // namespace gpulane::cuda
