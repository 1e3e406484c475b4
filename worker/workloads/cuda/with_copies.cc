// Gives a job input from the host before it, and output to the host after it.

#include <cstring>
#include <utility>

#include "worker/workloads/arithmetic.h"
#include "worker/workloads/checks.h"
#include "worker/workloads/cuda/buffers.h"
#include "worker/workloads/cuda/workloads.h"

namespace gpulane::cuda {
namespace {

// The same amount of memory on the host and on the GPU.
struct Transfer {
  explicit Transfer(uint64_t size)
      : bytes(size),
        host(size == 0 ? nullptr : MakeMappedArray<uint32_t>(words())),
        device(size == 0 ? nullptr : MakeDeviceArray<uint32_t>(words())) {}

  uint64_t words() const { return bytes / sizeof(uint32_t); }

  const uint64_t bytes;
  const MappedArray<uint32_t> host;
  const DeviceArray<uint32_t> device;
};

class WithCopies : public Workload {
 public:
  WithCopies(std::unique_ptr<Workload> job, const WorkloadSpec& spec)
      : job_(std::move(job)),
        path_(spec.copy_path),
        in_(spec.copy_in_bytes),
        out_(spec.copy_out_bytes) {
    for (uint64_t i = 0; i < in_.words(); ++i) in_.host[i] = PatternWord(i);
    if (in_.bytes > 0) Spoil(in_.device.get(), in_.bytes);
    if (out_.bytes > 0) {
      Fill(kernels_, {.words = out_.device.get(), .count = out_.words(), .bf16 = false});
      std::memset(out_.host.get(), kSpoiled, out_.bytes);
    }
  }

  bool StampsItself() const override { return job_->StampsItself(); }

  void Bind(const Binding& binding) override {
    Workload::Bind(binding);
    job_->Bind(binding);
  }

  // The copy engine cannot stamp, so its copies fall outside the job's start and finish.
  void Enqueue(uint32_t /*step*/, const JobStamps& stamps) override {
    JobStamps for_job = stamps;
    CopyIn({.start = ByKernel(in_) ? std::exchange(for_job.start, nullptr) : nullptr});
    if (ByKernel(out_)) for_job.end = nullptr;
    const bool engine_is_last = out_.bytes > 0 && !ByKernel(out_) && stamps.end != nullptr;
    if (engine_is_last) stamps.end->pending = 1;
    job_->Enqueue(0, for_job);
    CopyOut({.end = stamps.end, .blocks_done = stamps.blocks_done});
    if (engine_is_last)
      GPULANE_CUDA(cuStreamWriteValue32, bound_.stream, DeviceAddress(&stamps.end->pending), 0, 0);
  }

  void EnqueueBetween(CUevent copied_in, CUevent computed, const JobStamps& stamps) override {
    CopyIn({});
    job_->EnqueueBetween(copied_in, computed, stamps);
    CopyOut({});
  }

  int64_t reference_ns() const override { return job_->reference_ns(); }

  void CheckResult() override {
    job_->CheckResult();
    if (in_.bytes > 0) CheckPatternAndSpoil(in_.device.get(), in_.words(), bound_.stream);
    if (out_.bytes > 0) {
      CheckPattern({out_.host.get(), out_.words()}, 0);
      std::memset(out_.host.get(), kSpoiled, out_.bytes);
    }
  }

 private:
  // Priorities do not reach the copy engine, where a copy waits for the whole of a bulk one.
  bool ByKernel(const Transfer& transfer) const {
    return transfer.bytes > 0 &&
           (path_ == CopyPath::kAuto ? transfer.bytes <= bound_.kernel_copy_bytes
                                     : path_ == CopyPath::kKernel);
  }

  void CopyIn(const JobStamps& stamps) const {
    if (ByKernel(in_)) return Move(in_.host.get(), in_.device.get(), in_.bytes, stamps);
    if (in_.bytes > 0)
      GPULANE_CUDA(cuMemcpyHtoDAsync, DeviceAddress(in_.device.get()), in_.host.get(), in_.bytes,
                   bound_.stream);
  }

  void CopyOut(const JobStamps& stamps) const {
    if (ByKernel(out_)) return Move(out_.device.get(), out_.host.get(), out_.bytes, stamps);
    if (out_.bytes > 0)
      GPULANE_CUDA(cuMemcpyDtoHAsync, out_.host.get(), DeviceAddress(out_.device.get()), out_.bytes,
                   bound_.stream);
  }

  void Move(const void* from, void* to, uint64_t bytes, const JobStamps& stamps) const {
    const MoveBytes move{.from = from, .to = to, .bytes = bytes, .stamps = stamps};
    kernel_.Launch(bound_.stream, move.blocks(), MoveBytes::kThreads, move);
  }

  const std::unique_ptr<Workload> job_;
  const CopyPath path_;
  const Transfer in_;
  const Transfer out_;
  const Module kernels_ = LoadWorkloadKernels();
  const Kernel<MoveBytes> kernel_{kernels_};
};

}  // namespace

std::unique_ptr<Workload> AddCopies(std::unique_ptr<Workload> job, const WorkloadSpec& spec) {
  if (spec.copy_in_bytes == 0 && spec.copy_out_bytes == 0) return job;
  return std::make_unique<WithCopies>(std::move(job), spec);
}

}  // namespace gpulane::cuda
