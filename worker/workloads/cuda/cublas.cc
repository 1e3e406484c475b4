#include "worker/workloads/cuda/cublas.h"

#include <cublas_v2.h>
#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "worker/runtime/job_error.h"

namespace gpulane::cuda {
namespace {

// The header overloads this name in C++, so its type cannot be taken from there.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);

void* OpenLibrary() {
  const std::string name = "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR);
  const char* home = std::getenv("CUDA_HOME");
  const std::string toolkit = home == nullptr ? "/usr/local/cuda" : home;
  for (const std::string& directory : {std::string(), toolkit + "/lib64/", toolkit + "/lib/"}) {
    if (void* library = dlopen((directory + name).c_str(), RTLD_NOW)) return library;
  }
  throw JobError("the gemm workload needs cuBLAS, and " + name +
                 " was not found; add its directory to LD_LIBRARY_PATH, or use --workload fma");
}

template <typename Function>
Function* Find(const char* name) {
  static void* const library = OpenLibrary();
  void* function = dlsym(library, name);
  if (function == nullptr) throw JobError(std::string("cuBLAS lacks ") + name + "; update it");
  return reinterpret_cast<Function*>(function);
}

struct CublasApi {
  decltype(&cublasCreate_v2) create = Find<decltype(cublasCreate_v2)>("cublasCreate_v2");
  decltype(&cublasDestroy_v2) destroy = Find<decltype(cublasDestroy_v2)>("cublasDestroy_v2");
  decltype(&cublasSetStream_v2) set_stream =
      Find<decltype(cublasSetStream_v2)>("cublasSetStream_v2");
  decltype(&cublasSetSmCountTarget) set_sms =
      Find<decltype(cublasSetSmCountTarget)>("cublasSetSmCountTarget");
  GemmEx* gemm = Find<GemmEx>("cublasGemmEx");
};

const CublasApi& Library() {
  static const CublasApi api;
  return api;
}

void Require(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string text = std::string(call) + " failed with cuBLAS status " +
                           std::to_string(status) +
                           "; the usual causes are too little --memory and a GPU fault (see dmesg)";
  if (status == CUBLAS_STATUS_EXECUTION_FAILED || status == CUBLAS_STATUS_INTERNAL_ERROR)
    throw DeviceLost(text);
  throw JobError(text);
}

}  // namespace

Cublas::Cublas(CUstream stream, uint32_t sms) {
  Require(Library().create(&handle_), "cublasCreate");
  Require(Library().set_stream(handle_, stream), "cublasSetStream");
  Require(Library().set_sms(handle_, static_cast<int>(sms)), "cublasSetSmCountTarget");
}

Cublas::~Cublas() { Library().destroy(handle_); }

void Cublas::Multiply(const uint16_t* a, const uint16_t* b, uint16_t* c, uint32_t n,
                      uint32_t columns) const {
  const float one = 1;
  const float zero = 0;
  const int size = static_cast<int>(n);
  Require(Library().gemm(handle_, CUBLAS_OP_N, CUBLAS_OP_N, size, static_cast<int>(columns), size,
                         &one, a, CUDA_R_16BF, size, b, CUDA_R_16BF, size, &zero, c, CUDA_R_16BF,
                         size, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
          "cublasGemmEx");
}

}  // namespace gpulane::cuda
