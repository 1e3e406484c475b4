#include "tests/gpu/known_times.h"

namespace gpulane::testing {
namespace {

__device__ void Spin(uint64_t ns) {
  const uint64_t until = cuda::GpuNowNs() + ns;
  while (cuda::GpuNowNs() < until) {
  }
}

}  // namespace

extern "C" __global__ void KnownTimesKernel(KnownTimes times) {
  const uint64_t give_up = cuda::GpuNowNs() + 1'000'000'000;
  while (times.host_now != nullptr && cuda::GpuNowNs() < give_up &&
         *static_cast<const volatile uint64_t*>(times.host_now) < times.start_ns) {
  }
  Spin(times.delay_ns);
  cuda::StampStart(times.stamps);
  Spin(times.length_ns);
  cuda::StampEnd(times.stamps, /*results_on_host=*/false);
}

}  // namespace gpulane::testing
