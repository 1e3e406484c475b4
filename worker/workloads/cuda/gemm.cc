#include <optional>

#include "worker/workloads/checks.h"
#include "worker/workloads/cuda/buffers.h"
#include "worker/workloads/cuda/cublas.h"
#include "worker/workloads/cuda/workloads.h"

namespace gpulane::cuda {
namespace {

class Gemm : public Workload {
 public:
  explicit Gemm(const WorkloadSpec& spec)
      : n_(spec.matrix),
        slices_(spec.slices),
        count_(uint64_t{n_} * n_),
        inputs_(MakeDeviceArray<uint16_t>(2 * count_)),
        product_(MakeDeviceArray<uint16_t>(count_)) {
    // Random data: zeros draw less power, and so run faster than real work would.
    Fill(LoadWorkloadKernels(),
         {.words = reinterpret_cast<uint32_t*>(inputs_.get()), .count = count_, .bf16 = true});
    Spoil(product_.get(), count_ * sizeof(uint16_t));
  }

  void Bind(const Binding& binding) override {
    if (binding.stream == nullptr) cublas_.reset();
    if (binding.stream != nullptr && !cublas_) cublas_.emplace(binding.stream, binding.sms);
    Workload::Bind(binding);
  }

  uint32_t steps() const override { return slices_; }

  // Slices are panels of columns, in whole tiles.
  void Enqueue(uint32_t step, const JobStamps& /*stamps*/) override {
    const auto [first, columns] = PartOf(n_, slices_, step, 256);
    if (columns == 0) return;
    cublas_->Multiply(inputs_.get(), inputs_.get() + count_ + first * n_,
                      product_.get() + first * n_, n_, columns);
  }

  void CheckResult() override {
    CheckProduct(n_, [&](uint64_t at) {
      return FromBf16(Download(product_.get() + at, 1, bound_.stream)[0]);
    });
    Spoil(product_.get(), count_ * sizeof(uint16_t), bound_.stream);
  }

 private:
  const uint32_t n_;
  const uint32_t slices_;
  const uint64_t count_;
  const DeviceArray<uint16_t> inputs_;
  const DeviceArray<uint16_t> product_;
  std::optional<Cublas> cublas_;
};

}  // namespace

std::unique_ptr<Workload> MakeGemm(const WorkloadSpec& spec) {
  return std::make_unique<Gemm>(spec);
}

}  // namespace gpulane::cuda
