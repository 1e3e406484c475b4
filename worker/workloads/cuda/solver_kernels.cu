#include "worker/workloads/cuda/solver_kernels.h"

namespace gpulane::cuda {

extern "C" __global__ void WindowKernel(WindowSignals job) {
  StampStart(job.stamps);
  if (const uint32_t at = blockIdx.x * blockDim.x + threadIdx.x; at < 2 * job.quads) {
    Quad quad = job.signals[at];
    const Quad window = job.window[at % job.quads];
    for (int i = 0; i < 4; ++i) quad.values[i] *= window.values[i];
    job.windowed[at] = quad;
  }
}

extern "C" __global__ void LagKernel(FindLag job) {
  struct Bin {
    float power;
    float real;
    float imaginary;
  };
  __shared__ Bin best[kSolverThreads];
  Bin own = {};
  for (uint32_t bin = threadIdx.x + 1; bin + 1 < job.bins; bin += kSolverThreads) {
    const float* one = job.spectra + uint64_t{2} * bin;
    const float* other = one + uint64_t{2} * job.bins;
    const float real = one[0] * other[0] + one[1] * other[1];
    const float imaginary = one[1] * other[0] - one[0] * other[1];
    const float power = real * real + imaginary * imaginary;
    if (power > own.power) own = {power, real, imaginary};
  }
  best[threadIdx.x] = own;
  for (uint32_t half = kSolverThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half && best[threadIdx.x + half].power > best[threadIdx.x].power)
      best[threadIdx.x] = best[threadIdx.x + half];
  }
  if (threadIdx.x == 0) *job.lag = atan2f(best[0].imaginary, best[0].real);
  StampEnd(job.stamps, /*results_on_host=*/true);
}

extern "C" __global__ void BeginSolveKernel(BeginSolve job) {
  StampStart(job.stamps);
  const uint32_t at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < job.quads) {
    const Quad quad = job.x[at] = job.input[at];
    for (uint32_t i = 0; i < 4; ++i) {
      if (4 * at + i < job.n) job.z[4 * at + i] = quad.values[i];
    }
  }
  for (uint32_t i = at; i < job.n * job.n; i += gridDim.x * blockDim.x)
    job.matrix[i] = i % (job.n + 1) == 0 ? 1 : 0;
}

extern "C" __global__ void EndSolveKernel(EndSolve job) {
  for (uint32_t i = threadIdx.x; i < job.n; i += blockDim.x) job.result[i] = job.z[i];
  StampEnd(job.stamps, /*results_on_host=*/true);
}

}  // namespace gpulane::cuda
