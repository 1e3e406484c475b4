// What the workloads compute. The GPU and the CPU that checks it both compile this.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define GPULANE_EVERYWHERE __host__ __device__ inline
#else
#define GPULANE_EVERYWHERE inline
#endif

namespace gpulane {

// Pseudo-random input that can be recomputed in place of being stored.
GPULANE_EVERYWHERE uint32_t PatternWord(uint64_t index) {
  const uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15;
  return static_cast<uint32_t>(((bits ^ (bits >> 32)) * 0xd6e8feb86659fd93) >> 32);
}

// In [-1, 1).
GPULANE_EVERYWHERE float PatternValue(uint64_t index) {
  return static_cast<float>(PatternWord(index) >> 8) * 0x1p-23F - 1;
}

// The same, cut to bfloat16.
GPULANE_EVERYWHERE uint16_t PatternBf16(uint64_t index) {
  const float value = PatternValue(index);
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return static_cast<uint16_t>(bits >> 16);
}

// Dependent fused multiply-adds, which round alike on every processor. The factor is so near 1
// that the result still depends on `x` and on the number of iterations.
GPULANE_EVERYWHERE float FmaChain(float x, uint32_t iterations) {
#ifdef __CUDA_ARCH__
#pragma unroll 128
#endif
  for (uint32_t i = 0; i < iterations; ++i) x = fmaf(x, 0.9999999F, 0.001F);
  return x;
}

}  // namespace gpulane
