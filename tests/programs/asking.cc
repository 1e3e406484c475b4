// A program that knows nothing of gpulane, asks the driver what its argument says, and prints the
// answers. It is linked to the fake driver.

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <iostream>
#include <map>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "tests/fakes/fake_world.h"

extern "C" {
CUresult AddNode(CUgraphNode*, CUgraph, const CUgraphNode*, size_t,
                 CUgraphNodeParams*) asm("cuGraphAddNode");
CUresult CopyBatch(CUdeviceptr*, CUdeviceptr*, size_t*, size_t, void*, size_t*, size_t,
                   CUstream) asm("cuMemcpyBatchAsync_v2");
int nvmlDeviceGetHandleByIndex_v2(unsigned, void**);
int nvmlDeviceGetUUID(void*, char*, unsigned);
}

namespace {

namespace fakes = gpulane::fakes;

constexpr size_t kMebibyte = 1 << 20;
CUcontext primary = nullptr;

template <typename... Values>
void Say(const Values&... values) {
  ((std::cout << values << ' '), ...);
  std::cout.flush();
}

void Open() {
  cuInit(0);
  cuDevicePrimaryCtxRetain(&primary, 0);
  cuCtxSetCurrent(primary);
}

bool PrimaryIsCurrent() {
  CUcontext current = nullptr;
  cuCtxGetCurrent(&current);
  return current == primary;
}

int Active() {
  unsigned flags = 0;
  int active = 0;
  cuDevicePrimaryCtxGetState(0, &flags, &active);
  return active;
}

CUresult Launch(CUstream stream = nullptr, int64_t ns = 0) {
  CUfunction kernel = nullptr;
  cuModuleGetFunction(&kernel, nullptr, fakes::Note::kKernel);
  fakes::Note note{.ns = ns};
  void* arguments[] = {&note};
  return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
}

// The GPU by NVML's index, as frameworks find it, and then by CUDA's count and name.
void Gpus() {
  const std::string shown = fakes::Variable("CUDA_VISIBLE_DEVICES");
  void* device = nullptr;
  std::array<char, 64> name{};
  nvmlDeviceGetHandleByIndex_v2(std::atoi(shown.c_str()), &device);
  nvmlDeviceGetUUID(device, name.data(), name.size());
  int count = 0;
  CUuuid uuid{};
  if (cuInit(0) == CUDA_SUCCESS) cuDeviceGetCount(&count);
  if (count > 0) cuDeviceGetUuid(&uuid, 0);
  Say(shown, name.data(), count, uuid.bytes[1] & 15);
}

void Life() {
  CUdevResource sms = {};
  cuInit(0);
  cuDeviceGetDevResource(0, &sms, CU_DEV_RESOURCE_TYPE_SM);
  Say(Active());
  Open();
  Open();
  Say(Active(), Launch());
  Say(cuDevicePrimaryCtxReset(0), PrimaryIsCurrent(), cuCtxSetCurrent(primary));
  Say(Active(), Launch(CU_STREAM_PER_THREAD), Launch());
  cuDevicePrimaryCtxRetain(&primary, 0);
  Say(Launch());
  for (int i = 0; i < 4; ++i) {
    Say(cuDevicePrimaryCtxRelease(0));
    Say(Active());
  }
}

void Threads() {
  Open();
  std::promise<void> used;
  std::promise<void> reset;
  const std::jthread other([&] {
    cuCtxSetCurrent(primary);
    Launch();
    used.set_value();
    reset.get_future().wait();
    CUevent event = nullptr;
    Say(cuEventCreate(&event, 0));
    Say(PrimaryIsCurrent(), Launch());
  });
  used.get_future().wait();
  cuDevicePrimaryCtxReset(0);
  Open();
  reset.set_value();
}

void Queries() {
  Open();
  CUstream blocking = nullptr;
  cuStreamCreateWithPriority(&blocking, 0, -1);
  for (CUstream stream : {blocking, CUstream{}, CU_STREAM_PER_THREAD}) {
    CUcontext context = nullptr;
    CUgreenCtx green = nullptr;
    unsigned flags = 0;
    int priority = 0;
    cuStreamGetCtx(stream, &context);
    cuStreamGetGreenCtx(stream, &green);
    cuStreamGetFlags(stream, &flags);
    cuStreamGetPriority(stream, &priority);
    Say(context == primary, green == nullptr, flags, priority);
  }
  std::array<unsigned long long, 2> ids{};
  cuCtxGetId(nullptr, ids.data());
  cuCtxGetId(primary, &ids[1]);
  Say(ids[0] == ids[1]);
}

// Its SMs, as a bit for each.
void Sms() {
  Open();
  CUdevResource resource = {};
  cuCtxGetDevResource(primary, &resource, CU_DEV_RESOURCE_TYPE_SM);
  fakes::SmSet sms;
  std::memcpy(static_cast<void*>(&sms), resource._internal_padding, sizeof sms);
  Say(sms, "ready");
  while (!fakes::IsOn("go")) std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

void Green() {
  Open();
  CUdevResource all = {};
  CUdevResource part = {};
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUstream stream = nullptr;
  CUcontext context = nullptr;
  unsigned one = 1;
  cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM);
  cuDevSmResourceSplitByCount(&part, &one, &all, nullptr, 0, all.sm.smCount / 2);
  cuDevResourceGenerateDesc(&description, &part, 1);
  cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0);
  Launch(stream, 200'000'000);
  cuCtxSynchronize();
  Say(cuStreamQuery(stream), cuDevicePrimaryCtxReset(0));
  cuCtxFromGreenCtx(&context, green);
  cuCtxSetCurrent(context);
  Say(Launch());
  cuCtxSetCurrent(primary);
  cuGreenCtxDestroy(green);
  Say(cuDevicePrimaryCtxReset(0));
}

CUresult Replay(CUgraph graph) {
  CUgraphExec ready = nullptr;
  cuGraphInstantiateWithFlags(&ready, graph, 0);
  return cuGraphLaunch(ready, nullptr);
}

void Graph() {
  Open();
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  cuGraphCreate(&graph, 0);
  CUgraphNodeParams loop{.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
  loop.conditional.ctx = primary;
  AddNode(&node, graph, nullptr, 0, &loop);
  Say(loop.conditional.ctx == primary, loop.conditional.phGraph_out != nullptr);
  cuGraphAddMemsetNode(&node, graph, nullptr, 0, nullptr, primary);
  CUDA_KERNEL_NODE_PARAMS kernel{.ctx = primary};
  cuGraphAddKernelNode(&node, graph, nullptr, 0, &kernel);
  cuGraphKernelNodeGetParams(node, &kernel);
  Say(kernel.ctx == primary, Replay(graph));
}

void Totals() {
  Open();
  std::array<size_t, 3> bytes{};
  cuMemGetInfo(bytes.data(), &bytes[1]);
  cuDeviceTotalMem(&bytes[2], 0);
  Say(bytes[0] <= bytes[1], bytes[1] / kMebibyte, bytes[2] / kMebibyte);
}

// The names of the ways of taking 64 MiB that are refused.
void Memory() {
  constexpr size_t kBytes = 64 * kMebibyte;
  Open();
  const auto attempt = [](const char* way, CUresult result) {
    if (result != CUDA_SUCCESS) Say(way);
  };
  CUdeviceptr address = 0;
  size_t pitch = 0;
  CUarray array = nullptr;
  CUmipmappedArray levels = nullptr;
  CUmemGenericAllocationHandle physical = 0;
  const CUDA_ARRAY_DESCRIPTOR flat{2048, 2048, CU_AD_FORMAT_FLOAT, 4};
  CUDA_ARRAY3D_DESCRIPTOR deep{512, 512, 128, CU_AD_FORMAT_HALF, 1};
  attempt("plain", cuMemAlloc(&address, kBytes));
  attempt("pitched", cuMemAllocPitch(&address, &pitch, 1, kBytes / 512, 4));
  attempt("async", cuMemAllocAsync(&address, kBytes, nullptr));
  attempt("array", cuArrayCreate(&array, &flat));
  attempt("3d", cuArray3DCreate(&array, &deep));
  attempt("mipmapped", cuMipmappedArrayCreate(&levels, &deep, 2));
  deep.Flags = CUDA_ARRAY3D_SPARSE;
  attempt("sparse", cuArray3DCreate(&array, &deep));
  for (const auto place : {CU_MEM_LOCATION_TYPE_DEVICE, CU_MEM_LOCATION_TYPE_HOST_NUMA}) {
    const bool host = place != CU_MEM_LOCATION_TYPE_DEVICE;
    const CUmemAllocationProp kind{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {place}};
    const CUmemPoolProps pool_kind{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {place}};
    CUmemoryPool pool = nullptr;
    cuMemPoolCreate(&pool, &pool_kind);
    attempt(host ? "host-virtual" : "virtual", cuMemCreate(&physical, kBytes, &kind, 0));
    attempt(host ? "host-pool" : "pool", cuMemAllocFromPoolAsync(&address, kBytes, pool, nullptr));
  }
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  cuGraphCreate(&graph, 0);
  CUDA_MEM_ALLOC_NODE_PARAMS half{.poolProps = {.location = {CU_MEM_LOCATION_TYPE_DEVICE}},
                                  .bytesize = kBytes / 2};
  for (int i = 0; i < 2; ++i) cuGraphAddMemAllocNode(&node, graph, nullptr, 0, &half);
  attempt("graph", Replay(graph));
  attempt("first-half", cuMemAllocManaged(&address, kBytes / 2, CU_MEM_ATTACH_GLOBAL));
  CUdeviceptr second = 0;
  attempt("managed", cuMemAllocManaged(&second, kBytes / 2, CU_MEM_ATTACH_GLOBAL));
  cuMemFree(address);
  attempt("after-free", cuMemAllocManaged(&address, kBytes / 2, CU_MEM_ATTACH_GLOBAL));
  cuDevicePrimaryCtxRelease(0);
  Open();
  attempt("after-release", cuMemAllocManaged(&address, kBytes / 2, CU_MEM_ATTACH_GLOBAL));
}

// As PyTorch does with expandable segments, it takes memory in the middle of a capture.
void Grow() {
  Open();
  const CUmemLocation place{CU_MEM_LOCATION_TYPE_DEVICE};
  const CUmemPoolProps pool_kind{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = place};
  const CUmemAllocationProp kind{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = place};
  CUmemoryPool pool = nullptr;
  CUstream stream = nullptr;
  CUmemGenericAllocationHandle physical = 0;
  CUgraph graph = nullptr;
  cuMemPoolCreate(&pool, &pool_kind);
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  Say(cuMemCreate(&physical, kMebibyte, &kind, 0));
  Say(cuStreamEndCapture(stream, &graph));
}

// The MiB that are free after each step, and what is refused.
void Use() {
  Open();
  const auto step = [](CUresult result) {
    size_t free = 0;
    size_t total = 0;
    cuMemGetInfo(&free, &total);
    result == CUDA_SUCCESS ? Say(free / kMebibyte) : Say("refused");
  };
  CUdeviceptr address = 0;
  CUdeviceptr second = 0;
  CUmemGenericAllocationHandle physical = 0;
  const CUmemAllocationProp kind{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
  step(cuMemAlloc(&address, 300 * kMebibyte));
  step(cuMemAlloc(&second, 300 * kMebibyte));
  step(cuMemFree(address));
  step(cuMemCreate(&physical, 400 * kMebibyte, &kind, 0));
  cuMemMap(4096, 400 * kMebibyte, 0, physical, 0);
  step(cuMemRelease(physical));
  step(cuMemUnmap(4096, 400 * kMebibyte));
}

// Three copies of 18 MiB, each of whose rows is followed by a gap; then a fill.
void Copies() {
  Open();
  constexpr size_t kRow = 4096;
  constexpr size_t kRows = 18 * kMebibyte / kRow;
  std::vector<uint32_t> sent(kRows * kRow / 4);
  std::iota(sent.begin(), sent.end(), 1);
  std::vector<uint32_t> received(2 * sent.size());
  const auto to = reinterpret_cast<CUdeviceptr>(received.data());
  const auto check = [&](size_t pitch) {
    cuStreamSynchronize(nullptr);
    size_t right = 0;
    for (size_t i = 0; i < sent.size(); ++i)
      right += received[i / (kRow / 4) * (pitch / 4) + i % (kRow / 4)] == sent[i] ? 1 : 0;
    Say(right == sent.size() && std::cmp_equal(std::ranges::count(received, 0), sent.size()));
    std::ranges::fill(received, 0);
  };
  const CUDA_MEMCPY2D flat{.srcHost = sent.data(),
                           .srcPitch = kRow,
                           .dstDevice = to,
                           .dstPitch = 2 * kRow,
                           .WidthInBytes = kRow,
                           .Height = kRows};
  cuMemcpy2DAsync(&flat, nullptr);
  check(2 * kRow);
  const CUDA_MEMCPY3D deep{.srcHost = sent.data(),
                           .srcPitch = kRow,
                           .srcHeight = kRows / 6,
                           .dstDevice = to,
                           .dstPitch = 2 * kRow,
                           .dstHeight = kRows / 6,
                           .WidthInBytes = kRow,
                           .Height = kRows / 6,
                           .Depth = 6};
  cuMemcpy3DAsync(&deep, nullptr);
  check(2 * kRow);
  const auto from = reinterpret_cast<CUdeviceptr>(sent.data());
  std::array<CUdeviceptr, 3> destinations = {to, to + 9 * kMebibyte, to + 12 * kMebibyte};
  std::array<CUdeviceptr, 3> sources = {from, from + 9 * kMebibyte, from + 12 * kMebibyte};
  std::array<size_t, 3> sizes = {9 * kMebibyte, 3 * kMebibyte, 6 * kMebibyte};
  std::array<char, 24> attributes{};
  size_t first = 0;
  CopyBatch(destinations.data(), sources.data(), sizes.data(), 3, attributes.data(), &first, 1,
            nullptr);
  check(kRow);
  cuMemsetD2D32Async(0, 2 * kMebibyte, 0, kMebibyte / 4, 300, nullptr);
}

void Nest() {
  Open();
  CUfunction kernel = nullptr;
  Say(cuModuleGetFunction(&kernel, nullptr, fakes::kNestingKernel));
}

// It goes on in spite of every error.
void Insist() {
  Open();
  CUcontext own = nullptr;
  using Create = CUresult (*)(CUcontext*, unsigned, CUdevice);
  reinterpret_cast<Create>(dlsym(RTLD_DEFAULT, "cuCtxCreate_v2"))(&own, 0, 0);
  for (int i = 0; i < 3; ++i) Say(Launch());
}

}  // namespace

int main(int, char** argv) {
  const std::map<std::string, void (*)()> questions = {
      {"gpus", Gpus},       {"use", Use},       {"life", Life},     {"threads", Threads},
      {"queries", Queries}, {"sms", Sms},       {"green", Green},   {"graph", Graph},
      {"totals", Totals},   {"memory", Memory}, {"copies", Copies}, {"nest", Nest},
      {"insist", Insist},   {"grow", Grow}};
  questions.at(argv[1])();
}
