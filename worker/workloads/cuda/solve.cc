#include <cusolverDn.h>
#include <cusparse.h>

#include <array>

#include "worker/workloads/cuda/buffers.h"
#include "worker/workloads/cuda/cublas.h"
#include "worker/workloads/cuda/math_library.h"
#include "worker/workloads/cuda/solver.h"
#include "worker/workloads/cuda/workloads.h"
#include "worker/workloads/problems.h"

namespace gpulane::cuda {
namespace {

const MathLibrary& Sparse() {
  static const MathLibrary library("cuSPARSE", "libcusparse", CUSPARSE_VER_MAJOR);
  return library;
}

const MathLibrary& Dense() {
  static const MathLibrary library("cuSOLVER", "libcusolver", CUSOLVER_VER_MAJOR);
  return library;
}

// y = A x, in the current context.
class SparseProduct {
 public:
  SparseProduct(const SolveProblem& problem, void* x, float* y, CUstream stream)
      : row_starts_(Upload(problem.row_starts())),
        columns_(Upload(problem.columns())),
        values_(Upload(problem.values())) {
    const int64_t rows = std::ssize(problem.input());
    GPULANE_MATH(Sparse, cusparseCreate, &handle_);
    GPULANE_MATH(Sparse, cusparseSetStream, handle_, stream);
    GPULANE_MATH(Sparse, cusparseCreateCsr, &a_, rows, rows, std::ssize(problem.values()),
                 row_starts_.get(), columns_.get(), values_.get(), CUSPARSE_INDEX_32I,
                 CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F);
    GPULANE_MATH(Sparse, cusparseCreateDnVec, &x_, rows, x, CUDA_R_32F);
    GPULANE_MATH(Sparse, cusparseCreateDnVec, &y_, rows, y, CUDA_R_32F);
    size_t bytes = 0;
    GPULANE_MATH(Sparse, cusparseSpMV_bufferSize, handle_, kPlain, &kOne, a_, x_, &kZero, y_,
                 CUDA_R_32F, CUSPARSE_SPMV_ALG_DEFAULT, &bytes);
    workspace_ = MakeDeviceArray<char>(bytes + 1);
  }
  SparseProduct(const SparseProduct&) = delete;
  SparseProduct& operator=(const SparseProduct&) = delete;
  ~SparseProduct() {
    for (cusparseDnVecDescr_t vector : {x_, y_})
      Sparse().Find<decltype(cusparseDestroyDnVec)>("cusparseDestroyDnVec")(vector);
    Sparse().Find<decltype(cusparseDestroySpMat)>("cusparseDestroySpMat")(a_);
    Sparse().Find<decltype(cusparseDestroy)>("cusparseDestroy")(handle_);
  }

  void Enqueue() const {
    GPULANE_MATH(Sparse, cusparseSpMV, handle_, kPlain, &kOne, a_, x_, &kZero, y_, CUDA_R_32F,
                 CUSPARSE_SPMV_ALG_DEFAULT, workspace_.get());
  }

 private:
  static constexpr cusparseOperation_t kPlain = CUSPARSE_OPERATION_NON_TRANSPOSE;
  static constexpr float kOne = 1;
  static constexpr float kZero = 0;

  const DeviceArray<int32_t> row_starts_;
  const DeviceArray<int32_t> columns_;
  const DeviceArray<float> values_;
  DeviceArray<char> workspace_;
  cusparseHandle_t handle_ = nullptr;
  cusparseSpMatDescr_t a_ = nullptr;
  cusparseDnVecDescr_t x_ = nullptr;
  cusparseDnVecDescr_t y_ = nullptr;
};

// Solves in place, in the current context. The batched calls are the ones made for small systems.
class Cholesky {
 public:
  Cholesky(float* matrix, float* z, int n, CUstream stream)
      : n_(n), batch_(Upload<float*>(std::array{matrix, z})) {
    GPULANE_MATH(Dense, cusolverDnCreate, &handle_);
    GPULANE_MATH(Dense, cusolverDnSetStream, handle_, stream);
  }
  Cholesky(const Cholesky&) = delete;
  Cholesky& operator=(const Cholesky&) = delete;
  ~Cholesky() { Dense().Find<decltype(cusolverDnDestroy)>("cusolverDnDestroy")(handle_); }

  // A failure shows in the result.
  void Enqueue() const {
    GPULANE_MATH(Dense, cusolverDnSpotrfBatched, handle_, CUBLAS_FILL_MODE_LOWER, n_, batch_.get(),
                 n_, info_.get(), 1);
    GPULANE_MATH(Dense, cusolverDnSpotrsBatched, handle_, CUBLAS_FILL_MODE_LOWER, n_, 1,
                 batch_.get(), n_, batch_.get() + 1, n_, info_.get(), 1);
  }

 private:
  const int n_;
  const DeviceArray<float*> batch_;
  const DeviceArray<int> info_ = MakeDeviceArray<int>(1);
  cusolverDnHandle_t handle_ = nullptr;
};

class Solve : public Solver<SolveProblem> {
 public:
  explicit Solve(uint32_t n) : Solver(n), n_(n) {}

  void Bind(const Binding& binding) override {
    Workload::Bind(binding);
    if (binding.stream == nullptr) return libraries_.reset();
    if (libraries_) return;
    libraries_.reset(
        new Libraries{{problem_, x_.get(), y_.get(), binding.stream},
                      {binding.stream, binding.sms},
                      {matrix_.get(), z_.get(), static_cast<int>(n_), binding.stream}});
  }

  void Enqueue(uint32_t /*step*/, const JobStamps& stamps) override {
    first_.Launch(bound_.stream, blocks(), kSolverThreads,
                  {input_.get(), x_.get(), quads_, matrix_.get(), z_.get(), n_, stamps});
    libraries_->product.Enqueue();
    libraries_->blas.AddGram(y_.get(), SolveProblem::kColumnLength, static_cast<int>(n_),
                             matrix_.get());
    libraries_->cholesky.Enqueue();
    last_.Launch(bound_.stream, 1, kSolverThreads, {z_.get(), result_.get(), n_, stamps});
  }

 private:
  struct Libraries {
    SparseProduct product;
    Cublas blas;
    Cholesky cholesky;
  };

  const uint32_t n_;
  const DeviceArray<Quad> x_ = MakeDeviceArray<Quad>(quads_);
  const DeviceArray<float> y_ = MakeDeviceArray<float>(problem_.input().size());
  const DeviceArray<float> matrix_ = MakeDeviceArray<float>(size_t{n_} * n_);
  const DeviceArray<float> z_ = MakeDeviceArray<float>(n_);
  const Kernel<BeginSolve> first_{kernels_};
  const Kernel<EndSolve> last_{kernels_};
  std::unique_ptr<Libraries> libraries_;
};

}  // namespace

std::unique_ptr<Workload> MakeSolve(const WorkloadSpec& spec) {
  return std::make_unique<Solve>(spec.matrix);
}

}  // namespace gpulane::cuda
