// Sends data through the GPU in chunks, so that one is copied in and one out while a third is
// computed.

#include <cstring>
#include <optional>

#include "worker/workloads/arithmetic.h"
#include "worker/workloads/checks.h"
#include "worker/workloads/cuda/buffers.h"
#include "worker/workloads/cuda/workloads.h"

namespace gpulane::cuda {
namespace {

// Enough warps to keep an SM busy, and room for copy kernels beside them.
constexpr uint32_t kBlocksPerSm = 3;

class HostArray {
 public:
  HostArray(size_t count, HostMemory kind) {
    if (kind == HostMemory::kPageable) {
      pageable_.resize(count);
    } else {
      pinned_ = MakeMappedArray<float>(
          count, kind == HostMemory::kMapped ? CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE
                                             : CU_MEMHOSTALLOC_PORTABLE);
    }
  }
  float* get() { return pinned_ ? pinned_.get() : pageable_.data(); }

 private:
  std::vector<float> pageable_;
  MappedArray<float> pinned_;
};

class Pipeline : public Workload {
 public:
  explicit Pipeline(const WorkloadSpec& spec) : spec_(spec) {
    for (uint64_t i = 0; i < count_; ++i) input_.get()[i] = PatternValue(i);
    SpoilAll();
  }

  void Bind(const Binding& binding) override {
    Workload::Bind(binding);
    if (binding.stream == nullptr) return sides_.reset();
    if (!sides_)
      sides_.emplace(MakeStream(binding.priority), MakeStream(binding.priority),
                     MakeEvent(CU_EVENT_DISABLE_TIMING));
  }

  void Enqueue(uint32_t /*step*/, const JobStamps& /*stamps*/) override {
    const int64_t chunks = spec_.chunks;
    if (spec_.copy_path == CopyPath::kFused) {
      for (int64_t chunk = -1; chunk <= chunks; ++chunk)
        Compute(chunk, ComputeChunk::kFusedThreads, In(chunk + 1), Out(chunk - 1));
      return;
    }
    CUstream in = sides_->in.get();
    CUstream out = sides_->out.get();
    Order(bound_.stream, in);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      Copy(In(chunk), in);
      Order(in, bound_.stream);
      Compute(chunk, ComputeChunk::kThreads, {}, {});
      Order(bound_.stream, out);
      Copy(Out(chunk), out);
    }
    Order(out, bound_.stream);
  }

  void CheckResult() override {
    CheckFma({output_.get(), count_}, spec_.iterations);
    SpoilAll();
  }

 private:
  // The streams of the copies.
  struct Sides {
    Stream in;
    Stream out;
    Event mark;
  };

  void SpoilAll() {
    std::memset(output_.get(), kSpoiled, spec_.bytes);
    for (float* buffer : {arrived_.get(), computed_.get()})
      Spoil(buffer, spec_.bytes, bound_.stream);
  }

  // Empty beyond either end.
  Stretch Chunk(int64_t chunk) const {
    return chunk < 0 || chunk >= spec_.chunks ? Stretch()
                                              : PartOf(count_, spec_.chunks, chunk, 1024);
  }
  CopyBytes Between(const float* from, float* to, int64_t chunk) const {
    const auto [first, length] = Chunk(chunk);
    return {from + first, to + first, length * sizeof(float)};
  }
  CopyBytes In(int64_t chunk) { return Between(input_.get(), arrived_.get(), chunk); }
  CopyBytes Out(int64_t chunk) { return Between(computed_.get(), output_.get(), chunk); }

  // A wait is for the event as it stands, so one event serves for all.
  void Order(CUstream first, CUstream second) const {
    GPULANE_CUDA(cuEventRecord, sides_->mark.get(), first);
    GPULANE_CUDA(cuStreamWaitEvent, second, sides_->mark.get(), 0);
  }

  void Copy(const CopyBytes& copy, CUstream stream) const {
    if (copy.bytes == 0) return;
    if (spec_.copy_path == CopyPath::kKernel) {
      copy_kernel_.Launch(stream, spec_.copy_blocks, spec_.copy_threads, copy);
    } else if (stream == sides_->in.get()) {
      GPULANE_CUDA(cuMemcpyHtoDAsync, DeviceAddress(copy.to), copy.from, copy.bytes, stream);
    } else {
      GPULANE_CUDA(cuMemcpyDtoHAsync, copy.to, DeviceAddress(copy.from), copy.bytes, stream);
    }
  }

  void Compute(int64_t chunk, uint32_t threads, const CopyBytes& in, const CopyBytes& out) const {
    const auto [first, length] = Chunk(chunk);
    chunk_kernel_.Launch(
        bound_.stream, kBlocksPerSm * bound_.sms, threads,
        {arrived_.get() + first, computed_.get() + first, length, spec_.iterations, {in, out}});
  }

  const WorkloadSpec spec_;
  const uint64_t count_ = spec_.bytes / sizeof(float);
  HostArray input_{count_, spec_.host_memory};
  HostArray output_{count_, spec_.host_memory};
  const DeviceArray<float> arrived_ = MakeDeviceArray<float>(count_);
  const DeviceArray<float> computed_ = MakeDeviceArray<float>(count_);
  const Module kernels_ = LoadWorkloadKernels();
  const Kernel<CopyBytes> copy_kernel_{kernels_};
  const Kernel<ComputeChunk> chunk_kernel_{kernels_};
  std::optional<Sides> sides_;
};

}  // namespace

std::unique_ptr<Workload> MakePipeline(const WorkloadSpec& spec) {
  return std::make_unique<Pipeline>(spec);
}

}  // namespace gpulane::cuda
