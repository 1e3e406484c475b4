// For the test programs that use the CUDA runtime, whether nvcc or the host's compiler builds them.
#pragma once

#ifndef __CUDACC__
#include <cuda_runtime_api.h>
#endif

#include <cstdio>
#include <cstdlib>

namespace gpulane::testing {

inline void Check(cudaError_t result, int line = __builtin_LINE()) {
  if (result == cudaSuccess) return;
  std::fprintf(stderr, "line %d: %s\n", line, cudaGetErrorString(result));
  std::exit(1);
}

}  // namespace gpulane::testing
