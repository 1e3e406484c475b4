#include <cufft.h>

#include <optional>

#include "worker/workloads/cuda/buffers.h"
#include "worker/workloads/cuda/math_library.h"
#include "worker/workloads/cuda/solver.h"
#include "worker/workloads/cuda/workloads.h"
#include "worker/workloads/problems.h"

namespace gpulane::cuda {
namespace {

const MathLibrary& Fft() {
  static const MathLibrary library("cuFFT", "libcufft", CUFFT_VER_MAJOR);
  return library;
}

// For two real signals, in the current context.
class Plan {
 public:
  Plan(uint32_t samples, CUstream stream) {
    GPULANE_MATH(Fft, cufftPlan1d, &handle_, static_cast<int>(samples), CUFFT_R2C, 2);
    GPULANE_MATH(Fft, cufftSetStream, handle_, stream);
  }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() { Fft().Find<decltype(cufftDestroy)>("cufftDestroy")(handle_); }

  void Transform(Quad* signals, float* spectra) const {
    GPULANE_MATH(Fft, cufftExecR2C, handle_, reinterpret_cast<float*>(signals),
                 reinterpret_cast<cufftComplex*>(spectra));
  }

 private:
  cufftHandle handle_ = 0;
};

class Phase : public Solver<PhaseProblem> {
 public:
  explicit Phase(uint32_t samples) : Solver(samples), samples_(samples) {}

  void Bind(const Binding& binding) override {
    Workload::Bind(binding);
    if (binding.stream == nullptr) return plan_.reset();
    if (!plan_) plan_.emplace(samples_, binding.stream);
  }

  void Enqueue(uint32_t /*step*/, const JobStamps& stamps) override {
    first_.Launch(bound_.stream, blocks(), kSolverThreads,
                  {input_.get(), reinterpret_cast<Quad*>(window_.get()), windowed_.get(),
                   quads_ / 2, stamps});
    plan_->Transform(windowed_.get(), spectra_.get());
    last_.Launch(bound_.stream, 1, kSolverThreads, {spectra_.get(), bins_, result_.get(), stamps});
  }

 private:
  const uint32_t samples_;
  const uint32_t bins_ = samples_ / 2 + 1;
  const DeviceArray<float> window_ = Upload(problem_.window());
  const DeviceArray<Quad> windowed_ = MakeDeviceArray<Quad>(quads_);
  const DeviceArray<float> spectra_ = MakeDeviceArray<float>(size_t{4} * bins_);
  const Kernel<WindowSignals> first_{kernels_};
  const Kernel<FindLag> last_{kernels_};
  std::optional<Plan> plan_;
};

}  // namespace

std::unique_ptr<Workload> MakePhase(const WorkloadSpec& spec) {
  return std::make_unique<Phase>(spec.samples);
}

}  // namespace gpulane::cuda
