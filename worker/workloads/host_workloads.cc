#include "worker/workloads/host_workloads.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "worker/workloads/arithmetic.h"
#include "worker/workloads/checks.h"
#include "worker/workloads/problems.h"

namespace gpulane::host {
namespace {

template <typename T>
void Spoil(std::vector<T>& values) {
  std::memset(values.data(), kSpoiled, values.size() * sizeof(T));
}

class Fma : public Workload {
 public:
  explicit Fma(const WorkloadSpec& spec) : iterations_(spec.iterations), results_(spec.blocks) {}

  uint32_t blocks() const override { return results_.size(); }
  void RunBlock(uint32_t block) override {
    results_[block] = FmaChain(PatternValue(block), iterations_);
  }
  void CheckResult() override {
    CheckFma(results_, iterations_);
    Spoil(results_);
  }

 private:
  const uint32_t iterations_;
  std::vector<float> results_;
};

// A block is one column of the product.
class Gemm : public Workload {
 public:
  explicit Gemm(const WorkloadSpec& spec)
      : n_(spec.matrix), inputs_(2 * n_ * n_), product_(n_ * n_) {
    for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i] = FromBf16(PatternBf16(i));
  }

  uint32_t blocks() const override { return n_; }
  void RunBlock(uint32_t block) override {
    float* column = &product_[block * n_];
    std::fill_n(column, n_, 0);
    for (size_t k = 0; k < n_; ++k) {
      const float factor = inputs_[n_ * n_ + block * n_ + k];
      for (size_t row = 0; row < n_; ++row) column[row] += inputs_[k * n_ + row] * factor;
    }
  }
  void CheckResult() override {
    CheckProduct(n_, [&](uint64_t offset) { return product_[offset]; });
    Spoil(product_);
  }

 private:
  const size_t n_;
  std::vector<float> inputs_;
  std::vector<float> product_;
};

class Copy : public Workload {
 public:
  explicit Copy(const WorkloadSpec& spec)
      : from_(spec.bytes / sizeof(uint32_t)), to_(from_.size()) {
    for (size_t i = 0; i < from_.size(); ++i) from_[i] = PatternWord(i);
  }

  uint32_t blocks() const override { return (from_.size() + kBlockWords - 1) / kBlockWords; }
  void RunBlock(uint32_t block) override {
    const size_t first = block * kBlockWords;
    std::copy_n(&from_[first], std::min(kBlockWords, from_.size() - first), &to_[first]);
  }
  void CheckResult() override {
    CheckPattern(to_, 0);
    Spoil(to_);
  }

 private:
  static constexpr size_t kBlockWords = 1 << 18;
  std::vector<uint32_t> from_;
  std::vector<uint32_t> to_;
};

// phase and solve.
template <typename Problem>
class Solver : public Workload {
 public:
  explicit Solver(uint32_t size) : problem_(size), result_(problem_.Solve().size()) {
    Spoil(result_);
  }

  uint32_t blocks() const override { return 1; }
  void RunBlock(uint32_t /*block*/) override {
    std::ranges::copy(problem_.Solve(), result_.begin());
  }
  void CheckResult() override {
    problem_.Check(result_);
    Spoil(result_);
  }

 private:
  Problem problem_;
  std::vector<float> result_;
};

// A block is a chunk. There is no other memory to copy it to.
class Pipeline : public Workload {
 public:
  explicit Pipeline(const WorkloadSpec& spec) : spec_(spec), results_(spec.bytes / sizeof(float)) {
    Spoil(results_);
  }

  uint32_t blocks() const override { return spec_.chunks; }
  void RunBlock(uint32_t block) override {
    const auto [first, length] = PartOf(results_.size(), spec_.chunks, block);
    for (uint64_t i = first; i < first + length; ++i)
      results_[i] = FmaChain(PatternValue(i), spec_.iterations);
  }
  void CheckResult() override {
    CheckFma(results_, spec_.iterations);
    Spoil(results_);
  }

 private:
  const WorkloadSpec spec_;
  std::vector<float> results_;
};

}  // namespace

std::unique_ptr<Workload> MakeWorkload(const WorkloadSpec& spec) {
  if (spec.RunsFmaKernel()) return std::make_unique<Fma>(spec);
  if (spec.kind == WorkloadKind::kPhase)
    return std::make_unique<Solver<PhaseProblem>>(spec.samples);
  if (spec.kind == WorkloadKind::kSolve) return std::make_unique<Solver<SolveProblem>>(spec.matrix);
  if (spec.kind == WorkloadKind::kPipeline) return std::make_unique<Pipeline>(spec);
  if (spec.MovesBytes()) return std::make_unique<Copy>(spec);
  return std::make_unique<Gemm>(spec);
}

}  // namespace gpulane::host
