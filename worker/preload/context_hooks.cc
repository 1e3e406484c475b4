// The handlers for devices, contexts and making streams.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "worker/preload/hooks.h"

namespace gpulane::preload {
namespace {

// A realtime program's streams go above bulk's, and those that it ranks high stay above the rest.
int PriorityFor(int asked) {
  const int granted = Guest::Get().membership.channel().stream_priority;
  if (granted == 0) return asked;
  return asked < 0 ? granted : std::min(granted + 1, -1);
}

int Create(const Call& call, int priority) {
  auto* stream = call.Get<CUstream*>(0);
  const auto flags = call.Get<unsigned>(1);
  const int result = priority == 0
                         ? call.Forward()
                         : cuda::Api().cuStreamCreateWithPriority(stream, flags, priority);
  StreamOrder* order = Hooks::Get().primary.CurrentOrder();
  if (result == CUDA_SUCCESS && order != nullptr && (flags & CU_STREAM_NON_BLOCKING) == 0)
    order->Add(*stream);
  return result;
}

int Synchronize(const Call& call, CUcontext context) {
  Traffic& traffic = Hooks::Get().traffic;
  if (context == nullptr) cuda::Api().cuCtxGetCurrent(&context);
  const uint64_t mark = traffic.mark();
  const int result = call.Forward();
  if (result == CUDA_SUCCESS) traffic.Synchronized(mark, context, nullptr);
  return result;
}

// Its worker cannot know why, so nobody else can say.
void WarnIfLeftOut(const Membership& membership) {
  static std::atomic<pid_t> warned = 0;
  if (membership.joined() || std::getenv(abi::kChannelVariable) == nullptr ||
      warned.exchange(getpid()) == getpid())
    return;
  std::fprintf(stderr, "gpulane: process %d runs outside the gate and the pool: %s\n", getpid(),
               membership.Unprotected().c_str());
}

}  // namespace

int Init(Call& call) {
  // Join first, so that the worker knows this process before MPS lists it.
  const bool active = Active();
  const int result = call.Forward();
  if (result != CUDA_SUCCESS) return result;
  if (active) CheckAttachment(Hooks::Get().guest.membership);
  const CUresult refused = RefuseIfUnprotected();
  if (refused == CUDA_SUCCESS) WarnIfLeftOut(Guest::Get().membership);
  return refused;
}

// Libraries size their grids by this, and a cooperative grid must fit in the pool.
int GetDeviceAttribute(Call& call) {
  const int result = call.Forward();
  if (result != CUDA_SUCCESS || call.Get<int>(1) != CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    return result;
  if (const uint32_t sms = Hooks::Get().primary.sms(); sms > 0)
    *call.Get<int*>(0) = static_cast<int>(sms);
  return result;
}

int SetContext(Call& call) {
  Primary& primary = Hooks::Get().primary;
  const bool first = primary.handle() == nullptr;
  call.Set(0, primary.ToDriver(call.Get<CUcontext>(0)));
  if (const CUresult refused = first ? RefuseIfUnprotected() : CUDA_SUCCESS;
      refused != CUDA_SUCCESS)
    return refused;
  return call.Forward();
}

int GetContext(Call& call) {
  const int result = call.Forward();
  auto* context = call.Get<CUcontext*>(0);
  if (result == CUDA_SUCCESS && context != nullptr)
    *context = Hooks::Get().primary.ToProgram(*context);
  return result;
}

int GetStreamContext(Call& call) {
  const int result = Describe(call);
  auto* context = call.Get<CUcontext*>(1);
  if (result == CUDA_SUCCESS) *context = Hooks::Get().primary.ToProgram(*context);
  return result;
}

int DestroyContext(Call& call) {
  Guest::Get().Forget(call.Get<CUcontext>(0));
  return call.Forward();
}

int ResetPrimary(Call& call) {
  Hooks& hooks = Hooks::Get();
  hooks.guest.Forget(hooks.primary.pool_context());
  hooks.guest.Forget(hooks.primary.handle());
  hooks.primary.Release();
  return call.Forward();
}

int SynchronizeContext(Call& call) { return Synchronize(call, nullptr); }

int SynchronizeNamedContext(Call& call) {
  // Waiting for the primary context includes its pool.
  return Synchronize(call, Hooks::Get().primary.ToDriver(call.Get<CUcontext>(0)));
}

int CreateStream(Call& call) { return Create(call, PriorityFor(0)); }

int CreateStreamWithPriority(Call& call) { return Create(call, PriorityFor(call.Get<int>(2))); }

int DestroyStream(Call& call) {
  Hooks& hooks = Hooks::Get();
  auto* stream = call.Get<CUstream>(0);
  if (stream == nullptr) return call.Forward();
  hooks.guest.ForgetStream(stream);
  if (StreamOrder* order = hooks.primary.CurrentOrder()) order->Remove(stream);
  return call.Forward();
}

}  // namespace gpulane::preload
