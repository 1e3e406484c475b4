// An ordinary CUDA program with the runtime linked statically, and no knowledge of gpulane. It is
// built with legacy and with per-thread default streams. It prints a line of JSON with results that
// depend on CUDA's ordering rules; with the argument "cost", what a launch costs.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "common/abi/clock.h"
#include "tests/gpu/plain_kernels.h"
#include "tests/gpu/runtime_helpers.h"

namespace gpulane::testing {
namespace {

void Launch(PlainKernel kernel, cudaStream_t stream, PlainArguments arguments = {},
            unsigned blocks = 1, unsigned threads = 1) {
  void* pointers[] = {&arguments};
  Check(cudaLaunchKernel(AddressOf(kernel), blocks, threads, pointers, 0, stream));
}

uint32_t* Zeroed(size_t count = 256) {
  void* words = nullptr;
  Check(cudaMalloc(&words, count * sizeof(uint32_t)));
  Check(cudaMemset(words, 0, count * sizeof(uint32_t)));
  Check(cudaStreamSynchronize(nullptr));
  return static_cast<uint32_t*>(words);
}

std::vector<uint32_t> Read(const uint32_t* words, size_t count = 256) {
  std::vector<uint32_t> copy(count);
  Check(cudaMemcpy(copy.data(), words, count * sizeof(uint32_t), cudaMemcpyDeviceToHost));
  return copy;
}

cudaStream_t Blocking() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreate(&stream));
  return stream;
}

// Earlier kernels are slower, so only the implied order makes the digits ascend.
uint32_t DefaultStreamOrder() {
  uint32_t* words = Zeroed();
  cudaStream_t blocking = Blocking();
  uint32_t digit = 0;
  for (cudaStream_t stream :
       {blocking, cudaStreamLegacy, cudaStreamPerThread, cudaStreamLegacy, blocking}) {
    ++digit;
    Launch(PlainKernel::kAppend, stream, {words, digit, (6 - digit) * 1'000'000});
  }
  Check(cudaStreamDestroy(blocking));
  Launch(PlainKernel::kAppend, cudaStreamLegacy, {words, 6});
  Launch(PlainKernel::kAppend, nullptr, {words, 7, 1'000'000});
  return Read(words)[0];
}

// The threads launch at once, and each captures a graph while the others go on.
uint64_t Threads() {
  std::vector<uint64_t> results(8);
  std::vector<std::jthread> threads;
  for (uint64_t& result : results) {
    threads.emplace_back([&result, words = Zeroed()] {
      cudaStream_t own = nullptr;
      Check(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
      for (uint32_t i = 0; i < 2000; ++i)
        Launch(PlainKernel::kAppend, cudaStreamPerThread, {words, i});
      Check(cudaStreamSynchronize(cudaStreamPerThread));
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t replay = nullptr;
      size_t nodes = 0;
      Check(cudaStreamBeginCapture(own, cudaStreamCaptureModeThreadLocal));
      for (uint32_t i = 0; i < 50; ++i) Launch(PlainKernel::kAppend, own, {words, i});
      Check(cudaStreamEndCapture(own, &graph));
      Check(cudaGraphGetNodes(graph, nullptr, &nodes));
      Check(cudaGraphInstantiate(&replay, graph, 0));
      for (int i = 0; i < 20; ++i) Check(cudaGraphLaunch(replay, own));
      Check(cudaStreamSynchronize(own));
      result = Read(words)[0] + nodes;
    });
  }
  threads.clear();
  return std::reduce(results.begin(), results.end());
}

int Attribute(cudaDeviceAttr attribute) {
  int value = 0;
  Check(cudaDeviceGetAttribute(&value, attribute, 0));
  return value;
}

// Whether a cooperative grid that fills the device, as the program sees it, runs all at once.
bool Cooperative() {
  int blocks = 0;
  Check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, AddressOf(PlainKernel::kMeet), 1024,
                                                      0));
  blocks *= Attribute(cudaDevAttrMultiProcessorCount);
  PlainArguments arguments{.words = Zeroed(), .spin_ns = 500'000'000};
  void* pointers[] = {&arguments};
  Check(cudaLaunchCooperativeKernel(AddressOf(PlainKernel::kMeet), blocks, 1024, pointers, 0,
                                    nullptr));
  return std::cmp_equal(Read(arguments.words)[1], blocks);
}

uint32_t ClusterOfEight() {
  if (Attribute(cudaDevAttrClusterLaunch) == 0) return 0;
  PlainArguments arguments{.words = Zeroed(), .spin_ns = 500'000'000};
  void* pointers[] = {&arguments};
  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension,
                              .val = {.clusterDim = {8, 1, 1}}};
  const cudaLaunchConfig_t config{.gridDim = 8, .blockDim = 1024, .attrs = &cluster, .numAttrs = 1};
  Check(cudaLaunchKernelExC(&config, AddressOf(PlainKernel::kMeet), pointers));
  return Read(arguments.words)[1];
}

bool LargeCopy() {
  std::vector<uint32_t> sent((10 << 20) + 3);
  std::iota(sent.begin(), sent.end(), 7);
  uint32_t* words = Zeroed(sent.size());
  Check(cudaMemcpyAsync(words, sent.data(), sent.size() * sizeof(uint32_t), cudaMemcpyHostToDevice,
                        nullptr));
  return Read(words, sent.size()) == sent;
}

uint32_t SmsUsed() {
  uint32_t* words = Zeroed();
  for (cudaStream_t stream : {cudaStreamLegacy, cudaStreamPerThread, Blocking()}) {
    Launch(PlainKernel::kMarkSm, stream, {.words = words, .spin_ns = 20'000}, 2000, 1024);
  }
  Check(cudaDeviceSynchronize());
  const std::vector<uint32_t> marks = Read(words);
  return std::reduce(marks.begin(), marks.end());
}

void PrintResults() {
  const uint32_t order = DefaultStreamOrder();
  const uint64_t threads = Threads();
  const bool cooperative = Cooperative();
  const uint32_t cluster = ClusterOfEight();
  const bool copy = LargeCopy();
  const uint32_t sms = SmsUsed();
  Check(cudaDeviceReset());
  const uint32_t order_after_reset = DefaultStreamOrder();
  std::printf(R"({"results": [%u, %u, %lu, %d, %u, %d], "sms": %u})"
              "\n",
              order, order_after_reset, threads, cooperative, cluster, copy,
              std::max(sms, SmsUsed()));
}

// The median over batches of 100, in microseconds each.
template <typename Body>
double Cost(Body body) {
  std::vector<int64_t> batches(300);
  for (int64_t& batch_ns : batches) {
    const int64_t began_ns = NowNs();
    for (int i = 0; i < 100; ++i) body();
    batch_ns = NowNs() - began_ns;
    Check(cudaDeviceSynchronize());
  }
  std::ranges::sort(batches);
  return static_cast<double>(batches[batches.size() / 2]) / 1e5;
}

void PrintCost() {
  const double launch_us = Cost([] { Launch(PlainKernel::kNothing, nullptr); });
  const double round_trip_us = Cost([] {
    Launch(PlainKernel::kNothing, nullptr);
    Check(cudaStreamSynchronize(nullptr));
  });
  cudaStream_t own = nullptr;
  Check(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
  const double own_stream_us = Cost([&] { Launch(PlainKernel::kNothing, own); });
  std::printf(R"({"launch_us": %.3f, "own_stream_us": %.3f, "round_trip_us": %.3f})"
              "\n",
              launch_us, own_stream_us, round_trip_us);
}

// For half a minute at most, and always with work in flight.
void KeepBusy() {
  uint32_t* words = Zeroed();
  std::puts("ready");
  std::fflush(stdout);
  for (const int64_t end_ns = NowNs() + 30 * kSecond; NowNs() < end_ns;) {
    for (int i = 0; i < 100; ++i)
      Launch(PlainKernel::kMarkSm, nullptr, {.words = words, .spin_ns = 200'000}, 200, 1024);
    Check(cudaDeviceSynchronize());
  }
}

}  // namespace
}  // namespace gpulane::testing

int main(int argc, char** argv) {
  if (argc > 1 && std::string(argv[1]) == "cost") {
    gpulane::testing::PrintCost();
  } else if (argc > 1 && std::string(argv[1]) == "busy") {
    gpulane::testing::KeepBusy();
  } else {
    gpulane::testing::PrintResults();
  }
}
