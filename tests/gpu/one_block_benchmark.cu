// Shows what MPS costs a graph, and when. Each graph alternates a narrow kernel and a wide one. All
// kernels have the same instructions, in few enough copies to stay in the GPU's instruction caches,
// or in too many.

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <utility>
#include <vector>

#include "common/abi/clock.h"
#include "gpulane/cuda.cuh"
#include "tests/gpu/runtime_helpers.h"

namespace {

using gpulane::testing::Check;

constexpr int kRuns = 21;
constexpr int kPairs = 128;
constexpr int kWideBlocks = 100;
constexpr int kFewCopies = 4;
constexpr int kManyCopies = 32;

__device__ unsigned Cycles() {
  unsigned cycles = 0;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(cycles));
  return cycles;
}

// 10 KiB of code with no branch or load, so that only fetching it can slow it down.
template <int kCopy>
__global__ void Work(unsigned* cycles, float x) {
  const float factor = x;
  const unsigned began = Cycles();
#pragma unroll
  for (int i = 0; i < 600; ++i) {
    asm volatile("fma.rn.f32 %0, %0, %1, %2;"
                 : "+f"(x)
                 : "f"(factor), "f"(static_cast<float>(i + kCopy)));
  }
  const unsigned taken = Cycles() - began;
  if (x < 0 || blockIdx.x + threadIdx.x == 0) *cycles = taken;
}

template <int... kEach>
std::vector<decltype(&Work<0>)> Copies(std::integer_sequence<int, kEach...> /*each*/) {
  return {Work<kEach>...};
}

double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// `cycles` has room for each pair's wide kernel, and then one that the narrow ones share.
void Measure(int narrow_blocks, int copies, unsigned* cycles, cudaStream_t stream) {
  const auto kernels = Copies(std::make_integer_sequence<int, kManyCopies>());
  const auto enqueue = [&] {
    for (int pair = 0; pair < kPairs; ++pair) {
      kernels[2 * pair % copies]<<<narrow_blocks, 128, 0, stream>>>(cycles + kPairs, 0.5F);
      kernels[(2 * pair + 1) % copies]<<<kWideBlocks, 128, 0, stream>>>(cycles + pair, 0.5F);
    }
  };
  enqueue();
  const gpulane::Graph graph(stream, enqueue);

  std::vector<double> pair_us;
  std::vector<double> wide_cycles;
  std::vector<unsigned> taken(kPairs);
  for (int run = 0; run < kRuns; ++run) {
    const int64_t began_ns = gpulane::NowNs();
    graph.Launch();
    Check(cudaStreamSynchronize(stream));
    pair_us.push_back(static_cast<double>(gpulane::NowNs() - began_ns) / 1e3 / kPairs);
    Check(cudaMemcpy(taken.data(), cycles, kPairs * sizeof(unsigned), cudaMemcpyDefault));
    wide_cycles.push_back(std::accumulate(taken.begin(), taken.end(), 0.0) / kPairs);
  }
  std::printf("%3d then %d blocks, %2d copies: %.2f us a pair, %.0f cycles in the wide one\n",
              narrow_blocks, kWideBlocks, copies, Median(pair_us), Median(wide_cycles));
}

}  // namespace

int main() {
  unsigned* cycles = nullptr;
  Check(cudaMalloc(&cycles, (kPairs + 1) * sizeof(unsigned)));
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreate(&stream));
  Measure(1, kManyCopies, cycles, stream);
  Measure(1, kFewCopies, cycles, stream);
  Measure(2, kManyCopies, cycles, stream);
  Measure(kWideBlocks, kManyCopies, cycles, stream);
}
