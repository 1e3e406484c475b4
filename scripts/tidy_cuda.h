// What the kernels use of CUDA's headers, for clang-tidy alone.
#pragma once
#pragma clang system_header

#define __CUDACC__
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))

#include <__clang_cuda_builtin_vars.h>

#include <cstddef>

__device__ void __threadfence();
__device__ void __threadfence_system();
__device__ unsigned atomicInc(unsigned* address, unsigned limit);
__device__ float fmaf(float x, float y, float z);
__device__ void* memcpy(void* to, const void* from, size_t bytes);
