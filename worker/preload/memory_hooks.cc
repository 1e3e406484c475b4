// Keeps bulk out of memory that realtime workers have reserved. MPS's own limit cannot: it is fixed
// when a process starts, and knows nothing of other bulk processes.

#include <algorithm>

#include "common/nvml.h"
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

}  // namespace

int Allocate(Call& call) {
  return Fits(call.arguments[1]) ? call.Forward() : CUDA_ERROR_OUT_OF_MEMORY;
}

int AllocatePitched(Call& call) {
  return Fits(call.arguments[2] * call.arguments[3]) ? call.Forward() : CUDA_ERROR_OUT_OF_MEMORY;
}

int AllocateOnStream(Call& call) {
  return Fits(call.arguments[1]) ? Enqueue(call) : CUDA_ERROR_OUT_OF_MEMORY;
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
