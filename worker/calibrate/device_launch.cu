// gpulane-device-launch: times a kernel that launches another, for `gpuctl calibrate`. It is a
// program of its own, since MPS refuses such a module.

#include <cstdlib>

#include "worker/calibrate/timings.h"

namespace gpulane {
namespace {

template <uint32_t kBytes>
struct Arguments {
  char bytes[kBytes];
};

__device__ uint32_t items;
__device__ uint32_t failures;

template <uint32_t kBytes>
__global__ void Child(Arguments<kBytes> /*arguments*/) {}

// The child's grid follows from a count that only the GPU has at hand.
template <uint32_t kBytes>
__global__ void Parent([[maybe_unused]] uint32_t threads) {
#ifdef __NVCC__  // The linter knows no launch from a kernel.
  Child<kBytes><<<(items + threads - 1) / threads, threads, 0, cudaStreamFireAndForget>>>(
      Arguments<kBytes>());
#endif
  if (cudaGetLastError() != cudaSuccess) ++failures;
}

void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
  std::exit(1);
}

template <uint32_t kBytes>
void RoundTrips(Grid grid) {
  uint32_t count = grid.blocks * grid.threads;
  Check(cudaMemcpyToSymbol(items, &count, sizeof count));
  const std::vector<double> samples_ns = Samples([&] {
    return NsFor([&] {
      Parent<kBytes><<<1, 1>>>(grid.threads);
      Check(cudaStreamSynchronize(nullptr));
    });
  });
  Check(cudaGetLastError());
  Check(cudaMemcpyFromSymbol(&count, failures, sizeof count));
  Check(count == 0 ? cudaSuccess : cudaErrorLaunchFailure);
  Report({"launch", "device", grid.blocks, grid.threads, kBytes}, samples_ns);
}

}  // namespace
}  // namespace gpulane

int main() {
  for (const gpulane::Grid grid : gpulane::kLaunchGrids) gpulane::RoundTrips<16>(grid);
  gpulane::RoundTrips<1024>(gpulane::kLaunchGrids[0]);
  gpulane::RoundTrips<4000>(gpulane::kLaunchGrids[0]);
}
