#include "worker/workloads/cuda/workloads.h"

#include "worker/workloads/arithmetic.h"
#include "worker/workloads/checks.h"
#include "worker/workloads/cuda/buffers.h"

namespace gpulane::cuda {
namespace {

// small, wide and fma.
class Fma : public Workload {
 public:
  explicit Fma(const WorkloadSpec& spec)
      : spec_(spec),
        count_(uint64_t{spec.blocks} * spec.threads),
        results_(MakeDeviceArray<float>(count_)) {
    Spoil(results_.get(), count_ * sizeof(float));
  }

  bool StampsItself() const override { return true; }

  void Enqueue(const JobStamps& stamps) override {
    kernel_.Launch(stream_, spec_.blocks, spec_.threads,
                   {.results = results_.get(), .iterations = spec_.iterations, .stamps = stamps});
  }

  void CheckResult() override {
    CheckFma(Download(results_.get(), count_, stream_), spec_.iterations);
    Spoil(results_.get(), count_ * sizeof(float), stream_);
  }

 private:
  const WorkloadSpec spec_;
  const uint64_t count_;
  const DeviceArray<float> results_;
  const Module kernels_ = LoadWorkloadKernels();
  const Kernel<RunFma> kernel_{kernels_};
};

// Moves the pattern into a buffer on the GPU.
class Mover : public Workload {
 public:
  explicit Mover(const WorkloadSpec& spec)
      : bytes_(spec.bytes), to_(MakeDeviceArray<uint32_t>(words())) {
    Spoil(to_.get(), bytes_);
  }

  void CheckResult() override { CheckPatternAndSpoil(to_.get(), words(), stream_); }

 protected:
  uint64_t words() const { return bytes_ / sizeof(uint32_t); }

  const uint64_t bytes_;
  const DeviceArray<uint32_t> to_;
};

class Membw : public Mover {
 public:
  explicit Membw(const WorkloadSpec& spec) : Mover(spec) {
    Fill(kernels_, {.words = from_.get(), .count = words(), .bf16 = false});
  }

  void Enqueue(const JobStamps& /*stamps*/) override {
    const MoveBytes move{.from = from_.get(), .to = to_.get(), .bytes = bytes_};
    kernel_.Launch(stream_, move.blocks(), MoveBytes::kThreads, move);
  }

 private:
  const DeviceArray<uint32_t> from_ = MakeDeviceArray<uint32_t>(words());
  const Module kernels_ = LoadWorkloadKernels();
  const Kernel<MoveBytes> kernel_{kernels_};
};

class Copy : public Mover {
 public:
  explicit Copy(const WorkloadSpec& spec) : Mover(spec) {
    for (uint64_t i = 0; i < words(); ++i) from_[i] = PatternWord(i);
  }

  void Enqueue(const JobStamps& /*stamps*/) override {
    GPULANE_CUDA(cuMemcpyHtoDAsync, DeviceAddress(to_.get()), from_.get(), bytes_, stream_);
  }

 private:
  const MappedArray<uint32_t> from_ = MakeMappedArray<uint32_t>(words());
};

}  // namespace

std::unique_ptr<Workload> MakeWorkload(const WorkloadSpec& spec) {
  if (spec.RunsFmaKernel()) return std::make_unique<Fma>(spec);
  if (spec.kind == WorkloadKind::kMembw) return std::make_unique<Membw>(spec);
  if (spec.kind == WorkloadKind::kCopy) return std::make_unique<Copy>(spec);
  return MakeGemm(spec);
}

}  // namespace gpulane::cuda
