#pragma once

#include <cstdint>

#include "worker/runtime/cuda/driver.h"

struct cublasContext;  // NOLINT(readability-identifier-naming)

namespace gpulane::cuda {

// A cuBLAS handle in the current context. The library is loaded on first use, so only `gemm` needs
// it. Throws JobError.
class Cublas {
 public:
  // `sms` is how many the context has; cuBLAS sizes its grids by it.
  Cublas(CUstream stream, uint32_t sms);
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas();

  // c = a * b, in column-major bfloat16. `a` is n x n; `b` and `c` are n x columns.
  void Multiply(const uint16_t* a, const uint16_t* b, uint16_t* c, uint32_t n,
                uint32_t columns) const;

 private:
  cublasContext* handle_ = nullptr;
};

}  // namespace gpulane::cuda
