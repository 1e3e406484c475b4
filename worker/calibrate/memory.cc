#include <cstring>

#include "worker/calibrate/timings.h"
#include "worker/workloads/cuda/buffers.h"

namespace gpulane {
namespace {

using namespace cuda;

constexpr uint64_t kMostBytes = 64 << 20;
constexpr uint64_t kChunkBytes = 40'000'000;

DeviceArray<char> MakeManaged(uint64_t bytes) {
  CUdeviceptr address = 0;
  GPULANE_CUDA(cuMemAllocManaged, &address, bytes, CU_MEM_ATTACH_GLOBAL);
  return DeviceArray<char>(reinterpret_cast<char*>(address));  // NOLINT(performance-no-int-to-ptr)
}

// Each is freed again within the time.
void Allocations(uint64_t bytes) {
  Time({.topic = "allocation", .way = "device", .bytes = bytes},
       [&] { MakeDeviceArray<char>(bytes); });
  Time({.topic = "allocation", .way = "pinned", .bytes = bytes},
       [&] { MakeMappedArray<char>(bytes); });
  Time({.topic = "allocation", .way = "managed", .bytes = bytes}, [&] { MakeManaged(bytes); });
}

// "in" is to the GPU.
class Transfers {
 public:
  explicit Transfers(bool in) : in_(in) { std::memset(pinned_.get(), 1, kMostBytes); }

  void OfSize(uint64_t bytes) {
    const auto named = [&](const char* memory) {
      return Case{.topic = "transfer", .way = Way(memory), .bytes = bytes};
    };
    Time(named("pageable"), [&] { ByEngine(pageable_.data(), bytes); });
    Time(named("pinned"), [&] { ByEngine(pinned_.get(), bytes); });
    Time(named("mapped"), [&] { AsAWorkerWould(pinned_.get(), bytes); });
    // Pages move when they are touched, so the other side touches them first. The driver leaves a
    // few pages that both sides keep touching where they are.
    if (bytes < 256 << 10) return;
    const auto on_host = [&] {
      for (uint64_t at = 0; at < bytes; at += 4096)
        static_cast<volatile char*>(managed_.get())[at] = 1;
    };
    const auto on_gpu = [&] { AsAWorkerWould(managed_.get(), bytes); };
    Report(named("managed"), Samples([&] {
             const double host_ns = NsFor(on_host);
             const double gpu_ns = NsFor(on_gpu);
             return in_ ? gpu_ns : host_ns;
           }));
  }

  void CopyKernelGrids() const {
    Time({.topic = "copy", .way = Way("engine"), .bytes = kChunkBytes},
         [&] { ByEngine(pinned_.get(), kChunkBytes); });
    for (const uint32_t blocks : {1, 2, 4, 8, 16, 32, 64, 128}) {
      for (const uint32_t threads : {128, 256, 512, 1024}) {
        Time({"copy", Way("kernel"), blocks, threads, kChunkBytes}, [&] {
          copy_.Launch(stream_.get(), blocks, threads, Between(pinned_.get(), kChunkBytes));
          Synchronize();
        });
      }
    }
  }

 private:
  std::string Way(const char* name) const { return name + std::string(in_ ? " in" : " out"); }
  CopyBytes Between(char* host, uint64_t bytes) const {
    return in_ ? CopyBytes{host, device_.get(), bytes} : CopyBytes{device_.get(), host, bytes};
  }
  void Synchronize() const { GPULANE_CUDA(cuStreamSynchronize, stream_.get()); }

  void ByEngine(char* host, uint64_t bytes) const {
    in_ ? GPULANE_CUDA(cuMemcpyHtoDAsync, DeviceAddress(device_.get()), host, bytes, stream_.get())
        : GPULANE_CUDA(cuMemcpyDtoHAsync, host, DeviceAddress(device_.get()), bytes, stream_.get());
    Synchronize();
  }

  void AsAWorkerWould(char* host, uint64_t bytes) const {
    const CopyBytes copy = Between(host, bytes);
    const MoveBytes move{copy.from, copy.to, bytes};
    move_.Launch(stream_.get(), move.blocks(), MoveBytes::kThreads, move);
    Synchronize();
  }

  const bool in_;
  const Module module_ = LoadWorkloadKernels();
  const Kernel<MoveBytes> move_{module_};
  const Kernel<CopyBytes> copy_{module_};
  const Stream stream_ = MakeStream(0);
  const DeviceArray<char> device_ = MakeDeviceArray<char>(kMostBytes);
  const MappedArray<char> pinned_ = MakeMappedArray<char>(kMostBytes);
  const DeviceArray<char> managed_ = MakeManaged(kMostBytes);
  std::vector<char> pageable_ = std::vector<char>(kMostBytes);
};

}  // namespace

void TimeMemory() {
  for (const uint64_t bytes : {uint64_t{1} << 20, kMostBytes}) Allocations(bytes);
  for (const bool in : {true, false}) {
    Transfers transfers(in);
    for (uint64_t bytes = 4 << 10; bytes <= kMostBytes; bytes *= 4) transfers.OfSize(bytes);
    transfers.CopyKernelGrids();
  }
}

}  // namespace gpulane
