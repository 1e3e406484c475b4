// One small filter at 5 kHz, launched in three ways: on a stream, as a graph, and by a resident
// kernel.
//
//   gpuworker --class realtime -- resident_loop

#include <cstdio>
#include <gpulane/cuda.cuh>
#include <vector>

namespace {

using namespace std::chrono_literals;

constexpr int kSamples = 256;
constexpr size_t kBytes = kSamples * sizeof(float);

struct Smooth {
  const float* in;
  float* out;

  __device__ void operator()() const {
    out[threadIdx.x] = (in[threadIdx.x] + in[(threadIdx.x + 1) % kSamples]) / 2;
  }
};

__global__ void SmoothKernel(Smooth smooth) { smooth(); }

// Returns whether every result was right. `idle` gets the time between jobs.
template <typename Step, typename Idle>
bool Loop(const char* name, float* in, const float* out, Step step, Idle idle) {
  std::vector<gpulane::Clock::duration> latencies;
  int right = 0;
  auto due = gpulane::Clock::now();
  for (int job = 1; job <= 2000; ++job) {
    std::fill_n(in, kSamples, static_cast<float>(job));
    idle();
    for (due += 200us; gpulane::Clock::now() < due;) {
    }
    gpulane::Job mark(GPULANE_HOST, name, due);
    step();
    latencies.push_back(gpulane::Clock::now() - due);
    right += std::count(out, out + kSamples, static_cast<float>(job)) == kSamples;
  }
  std::sort(latencies.begin(), latencies.end());
  std::printf("%s: %d right, median %.1f us\n", name, right,
              static_cast<double>(latencies[1000] / 1.0us));
  return right == 2000;
}

}  // namespace

int main() try {
  const gpulane::Stream stream;
  float* in = nullptr;
  float* on_gpu = nullptr;
  if (cudaHostAlloc(&in, 2 * kBytes, cudaHostAllocMapped) != cudaSuccess ||
      cudaMalloc(&on_gpu, 2 * kBytes) != cudaSuccess)
    return 1;
  float* out = in + kSamples;

  const auto enqueue = [&] {
    gpulane::Copy(on_gpu, in, kBytes, stream);
    SmoothKernel<<<1, kSamples, 0, stream>>>({on_gpu, on_gpu + kSamples});
    gpulane::Copy(out, on_gpu + kSamples, kBytes, stream);
  };
  const auto by_stream = [&] {
    enqueue();
    cudaStreamSynchronize(stream);
  };
  by_stream();
  bool right = Loop("stream", in, out, by_stream, [] {});

  const gpulane::Graph graph(stream, enqueue);
  const auto by_graph = [&] {
    graph.Launch();
    cudaStreamSynchronize(stream);
  };
  right &= Loop("graph", in, out, by_graph, [] {});

  gpulane::Resident resident(Smooth{in, out}, 1, kSamples);
  right &= Loop("resident", in, out, [&] { resident.Run(); }, [&] { resident.Tend(); });
  resident.Pause();
  cudaFree(on_gpu);
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
