// Keeps bulk out of memory that realtime workers have reserved. MPS's own limit cannot: it is fixed
// when a process starts, and knows nothing of other bulk processes.

#include <algorithm>

#include "common/gpu/nvml.h"
#include "worker/preload/hooks.h"

namespace gpulane::preload {
namespace {

// What the device has free beyond the reservations; nothing if there is no such bound.
std::optional<uint64_t> Allowance() {
  const abi::CommandChannel& channel = Guest::Get().membership.channel();
  const uint64_t spare = channel.spare_memory_bytes;
  // From NVML, because under an MPS limit CUDA tells only what is left of that.
  const std::optional<uint64_t> free =
      spare == 0 ? std::nullopt : FreeBytesOnGpu(channel.gpu_uuid.Get());
  if (!free) return std::nullopt;
  return *free - std::min(spare, *free);
}

bool Fits(uint64_t bytes) { return bytes <= Allowance().value_or(bytes); }

// Of the device's current pool, if `pool` is null.
uint64_t CachedBytes(CUmemoryPool pool) {
  const cuda::DriverApi& api = cuda::Api();
  if (api.cuDeviceGetMemPool == nullptr) return 0;
  if (pool == nullptr) api.cuDeviceGetMemPool(&pool, 0);
  cuuint64_t reserved = 0;
  cuuint64_t used = 0;
  api.cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
  api.cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
  return reserved - std::min(used, reserved);
}

}  // namespace

int Allocate(Call& call) {
  return Fits(call.arguments[1]) ? call.Forward() : CUDA_ERROR_OUT_OF_MEMORY;
}

int AllocatePitched(Call& call) {
  return Fits(call.arguments[2] * call.arguments[3]) ? call.Forward() : CUDA_ERROR_OUT_OF_MEMORY;
}

int AllocateOnStream(Call& call) {
  const OnStream on(call);
  const uint64_t bytes = call.arguments[1];
  if (Capturing(on.stream()) || Fits(bytes)) return call.Forward();
  // What its memory pool has cached takes nothing more from the device.
  auto* pool = call.stream_argument == 3 ? call.Get<CUmemoryPool>(2) : nullptr;
  return Fits(bytes - std::min(bytes, CachedBytes(pool))) ? call.Forward()
                                                          : CUDA_ERROR_OUT_OF_MEMORY;
}

// Some frameworks take a part of whatever they are told is free.
int GetMemoryInfo(Call& call) {
  const int result = call.Forward();
  auto* free = call.Get<size_t*>(0);
  if (result == CUDA_SUCCESS && free != nullptr)
    *free = std::min<uint64_t>(*free, Allowance().value_or(*free));
  return result;
}

}  // namespace gpulane::preload
