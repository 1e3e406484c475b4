#include "worker/workloads/cuda/cublas.h"

#include <cublas_v2.h>

#include "worker/workloads/cuda/math_library.h"

namespace gpulane::cuda {
namespace {

// The header overloads this name in C++, so its type cannot be taken from there.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);

constexpr float kOne = 1;
constexpr float kZero = 0;

const MathLibrary& Blas() {
  static const MathLibrary library("cuBLAS", "libcublas", CUBLAS_VER_MAJOR);
  return library;
}

}  // namespace

Cublas::Cublas(CUstream stream, uint32_t sms) {
  GPULANE_MATH(Blas, cublasCreate_v2, &handle_);
  GPULANE_MATH(Blas, cublasSetStream_v2, handle_, stream);
  GPULANE_MATH(Blas, cublasSetSmCountTarget, handle_, static_cast<int>(sms));
  GPULANE_MATH(Blas, cublasSetWorkspace_v2, handle_, workspace_.get(), kWorkspaceBytes);
}

Cublas::~Cublas() { Blas().Find<decltype(cublasDestroy_v2)>("cublasDestroy_v2")(handle_); }

void Cublas::Multiply(const uint16_t* a, const uint16_t* b, uint16_t* c, uint32_t n,
                      uint32_t columns) const {
  static const auto gemm = Blas().Find<GemmEx>("cublasGemmEx");
  const int size = static_cast<int>(n);
  Blas().Require(gemm(handle_, CUBLAS_OP_N, CUBLAS_OP_N, size, static_cast<int>(columns), size,
                      &kOne, a, CUDA_R_16BF, size, b, CUDA_R_16BF, size, &kZero, c, CUDA_R_16BF,
                      size, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                 "cublasGemmEx");
}

void Cublas::AddGram(const float* a, int rows, int n, float* c) const {
  GPULANE_MATH(Blas, cublasSgemm_v2, handle_, CUBLAS_OP_T, CUBLAS_OP_N, n, n, rows, &kOne, a, rows,
               a, rows, &kOne, c, n);
}

}  // namespace gpulane::cuda
