// A control loop at 1 kHz, whose step is u = K x on the GPU.
//
//   gpuworker --class realtime --deadline 200us -- control_loop [--require-protection]

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <gpulane/gpulane.hpp>
#include <string>
#include <vector>

namespace {

constexpr int kStates = 1024;
constexpr size_t kBytes = kStates * sizeof(float);

void Check(int cuda_status) {
  if (cuda_status != 0)
    throw std::runtime_error("CUDA failed with status " + std::to_string(cuda_status));
}

void Control(bool require_protection) {
  const gpulane::Stream stream;
  if (require_protection) gpulane::RequireProtection();

  void* gains = nullptr;
  void* vectors = nullptr;
  Check(cudaMalloc(&gains, kStates * kBytes));
  Check(cudaMallocHost(&vectors, 2 * kBytes));
  const std::vector<float> averaging(size_t{kStates} * kStates, 1.0F / kStates);
  Check(cudaMemcpyAsync(gains, averaging.data(), kStates * kBytes, cudaMemcpyHostToDevice, stream));
  float* const x = static_cast<float*>(vectors);
  float* const u = x + kStates;
  cublasHandle_t cublas = nullptr;
  Check(cublasCreate(&cublas));
  Check(cublasSetStream(cublas, stream));
  const auto step = [&, one = 1.0F, zero = 0.0F] {
    Check(cublasSgemv(cublas, CUBLAS_OP_N, kStates, kStates, &one, static_cast<float*>(gains),
                      kStates, x, 1, &zero, u, 1));
  };
  step();  // The first call loads its kernel.
  Check(cudaStreamSynchronize(stream));

  int64_t worst_ns = 0;
  auto due = gpulane::Clock::now();
  for (int sample = 0; sample < 1000; ++sample) {
    due += std::chrono::milliseconds(1);
    gpulane::Announce(due);
    while (gpulane::Clock::now() < due) {
    }
    std::fill_n(x, kStates, static_cast<float>(sample));
    gpulane::Job job(stream, "step", due);
    step();
    const gpulane::Times times = job.Wait();
    worst_ns = std::max(worst_ns, times.observed_ns - times.queued_ns);
  }
  std::printf("u = %g; worst latency %.0f us; %s\n", u[0], static_cast<double>(worst_ns) / 1e3,
              gpulane::IsProtected() ? "protected" : "not protected");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Control(argc > 1 && std::string(argv[1]) == "--require-protection");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
