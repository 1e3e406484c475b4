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

  uint32_t steps() const override { return spec_.slices; }

  // Slices share out the iterations, so that the blocks get shorter and not only fewer.
  void Enqueue(uint32_t step, const JobStamps& stamps) override {
    kernel_.Launch(
        bound_.stream, spec_.blocks, spec_.threads,
        {.results = results_.get(),
         .iterations = static_cast<uint32_t>(PartOf(spec_.iterations, steps(), step).length),
         .resume = step > 0,
         .stamps = stamps});
  }

  uint32_t resident_blocks() const override { return spec_.blocks; }
  void LaunchResident(resident::Mailbox* mailbox) override {
    resident_kernel_.Launch(bound_.stream, spec_.blocks, spec_.threads,
                            {mailbox, results_.get(), spec_.iterations});
  }

  void CheckResult() override {
    CheckFma(Download(results_.get(), count_, bound_.stream), spec_.iterations);
    Spoil(results_.get(), count_ * sizeof(float), bound_.stream);
  }

 private:
  const WorkloadSpec spec_;
  const uint64_t count_;
  const DeviceArray<float> results_;
  const Module kernels_ = LoadWorkloadKernels();
  const Kernel<RunFma> kernel_{kernels_};
  const Kernel<ServeFma> resident_kernel_{kernels_};
};

// Moves the pattern into a buffer on the GPU.
class Mover : public Workload {
 public:
  explicit Mover(const WorkloadSpec& spec)
      : bytes_(spec.bytes), slices_(spec.slices), to_(MakeDeviceArray<uint32_t>(words())) {
    Spoil(to_.get(), bytes_);
  }

  void CheckResult() override { CheckPatternAndSpoil(to_.get(), words(), bound_.stream); }

 protected:
  // In words.
  Stretch Piece(uint32_t step) const {
    return PartOf(words(), steps(), step, MoveBytes::kBlockBytes / sizeof(uint32_t));
  }
  uint64_t words() const { return bytes_ / sizeof(uint32_t); }

  const uint64_t bytes_;
  const uint32_t slices_;
  const DeviceArray<uint32_t> to_;
};

class Membw : public Mover {
 public:
  explicit Membw(const WorkloadSpec& spec) : Mover(spec) {
    Fill(kernels_, {.words = from_.get(), .count = words(), .bf16 = false});
  }

  uint32_t steps() const override { return slices_; }

  void Enqueue(uint32_t step, const JobStamps& /*stamps*/) override {
    const auto [first, length] = Piece(step);
    if (length == 0) return;
    const MoveBytes move{
        .from = from_.get() + first, .to = to_.get() + first, .bytes = length * sizeof(uint32_t)};
    kernel_.Launch(bound_.stream, move.blocks(), MoveBytes::kThreads, move);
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

  uint32_t steps() const override { return bound_.gated ? gated_steps() : slices_; }

  // The copy engine cannot be paused within a copy.
  uint32_t gated_steps() const override {
    constexpr uint64_t kPieceBytes = 16 << 20;
    return slices_ > 1 ? slices_ : (bytes_ + kPieceBytes - 1) / kPieceBytes;
  }

  void Enqueue(uint32_t step, const JobStamps& /*stamps*/) override {
    const auto [first, length] = Piece(step);
    if (length == 0) return;
    GPULANE_CUDA(cuMemcpyHtoDAsync, DeviceAddress(to_.get() + first), from_.get() + first,
                 length * sizeof(uint32_t), bound_.stream);
  }

 private:
  const MappedArray<uint32_t> from_ = MakeMappedArray<uint32_t>(words());
};

std::unique_ptr<Workload> MakeJob(const WorkloadSpec& spec) {
  if (spec.RunsFmaKernel()) return std::make_unique<Fma>(spec);
  if (spec.kind == WorkloadKind::kMembw) return std::make_unique<Membw>(spec);
  if (spec.kind == WorkloadKind::kCopy) return std::make_unique<Copy>(spec);
  if (spec.kind == WorkloadKind::kPipeline) return MakePipeline(spec);
  if (spec.kind == WorkloadKind::kPhase) return MakePhase(spec);
  if (spec.kind == WorkloadKind::kSolve) return MakeSolve(spec);
  return MakeGemm(spec);
}

}  // namespace

std::unique_ptr<Workload> MakeWorkload(const WorkloadSpec& spec) {
  return AddCopies(MakeJob(spec), spec);
}

}  // namespace gpulane::cuda
