#include "worker/workloads/arithmetic.h"
#include "worker/workloads/cuda/kernels.h"

namespace gpulane::cuda {
namespace {

struct alignas(16) Chunk {
  uint32_t words[4];
};

__device__ uint64_t ThreadNumber() { return uint64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

}  // namespace

extern "C" __global__ void FmaKernel(RunFma run) {
  StampStart(run.stamps);
  float& result = run.results[ThreadNumber()];
  result = FmaChain(run.resume ? result : PatternValue(ThreadNumber()), run.iterations);
  StampEnd(run.stamps, /*results_on_host=*/false);
}

extern "C" __global__ void MoveKernel(MoveBytes move) {
  constexpr uint64_t kBlockChunks = MoveBytes::kBlockBytes / sizeof(Chunk);
  constexpr uint64_t kLoads = kBlockChunks / MoveBytes::kThreads;
  const uint64_t first = blockIdx.x * kBlockChunks + threadIdx.x;
  const uint64_t count = move.bytes / sizeof(Chunk);
  StampStart(move.stamps);
  // All loads are issued before any store, so that their latencies overlap.
  Chunk chunks[kLoads];
#pragma unroll
  for (uint64_t i = 0; i < kLoads; ++i) {
    const uint64_t at = first + i * MoveBytes::kThreads;
    if (at < count) chunks[i] = static_cast<const Chunk*>(move.from)[at];
  }
#pragma unroll
  for (uint64_t i = 0; i < kLoads; ++i) {
    const uint64_t at = first + i * MoveBytes::kThreads;
    if (at < count) static_cast<Chunk*>(move.to)[at] = chunks[i];
  }
  StampEnd(move.stamps, /*results_on_host=*/true);
}

extern "C" __global__ void FillKernel(FillPattern fill) {
  for (uint64_t i = ThreadNumber(); i < fill.count; i += uint64_t{gridDim.x} * blockDim.x) {
    fill.words[i] =
        fill.bf16 ? PatternBf16(2 * i) | uint32_t{PatternBf16(2 * i + 1)} << 16 : PatternWord(i);
  }
}

}  // namespace gpulane::cuda
