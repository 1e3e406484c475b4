// The handlers for making streams, asking about them, and waiting for them.

#include <algorithm>

#include "worker/preload/hooks.h"

namespace gpulane::preload {
namespace {

// A realtime program's streams go above bulk's, and those that it ranks high stay above the rest.
int PriorityFor(int asked) {
  const int granted = Agent::Get().membership.channel().stream_priority;
  if (granted == 0) return asked;
  return asked < 0 ? granted : std::min(granted + 1, -1);
}

int Create(const Call& call, int asked) {
  Hooks& hooks = *call.hooks;
  auto* stream = call.Get<CUstream*>(0);
  const auto flags = call.Get<unsigned>(1);
  const int priority = PriorityFor(asked);
  const int result = priority == asked
                         ? call.Forward()
                         : cuda::Api().cuStreamCreateWithPriority(stream, flags, priority);
  if (result != CUDA_SUCCESS) return result;
  if (priority != asked) hooks.priorities.Set(*stream, asked);
  if (call.order != nullptr && (flags & CU_STREAM_NON_BLOCKING) == 0) call.order->Add(*stream);
  return result;
}

// A capture may take in other GPUs' streams.
void SetCapturing(CUstream origin, bool capturing) {
  Hooks::ForEach([&](Hooks& hooks) { hooks.traffic.SetCapturing(origin, capturing); });
}

void HidePool(const Call& call, size_t position) {
  auto* green = call.Get<CUgreenCtx*>(position);
  if (green != nullptr && *green == call.hooks->primary.pool_green()) *green = nullptr;
}

}  // namespace

int CreateStream(Call& call) { return Create(call, 0); }

int CreateStreamWithPriority(Call& call) { return Create(call, call.Get<int>(2)); }

int CreateGreenStream(Call& call) {
  const int asked = call.Get<int>(3);
  call.arguments[3] = PriorityFor(asked);
  const int result = call.Forward();
  if (result == CUDA_SUCCESS && call.Get<int>(3) != asked)
    call.hooks->priorities.Set(*call.Get<CUstream*>(0), asked);
  return result;
}

int DestroyStream(Call& call) {
  Hooks& hooks = *call.hooks;
  auto* stream = call.Get<CUstream>(0);
  if (stream == nullptr) return call.Forward();
  Hooks::ForEach([&](Hooks& one) {
    one.agent.ForgetStream(stream);
    one.priorities.Take(stream);
  });
  if (StreamOrder* order = hooks.primary.order(); order != nullptr && order->Blocks(stream)) {
    const cuda::Visit visit(hooks.primary.pool_context());
    order->Remove(stream);
  }
  return call.Forward();
}

int Describe(Call& call) {
  const OnStream on(call, /*ordered=*/false);
  return call.Forward();
}

int CopyStreamAttributes(Call& call) {
  const OnStream to(call, /*ordered=*/false);
  call.subject = 1;
  return Describe(call);
}

int GetStreamContext(Call& call) {
  const int result = Describe(call);
  auto* context = call.Get<CUcontext*>(1);
  if (result == CUDA_SUCCESS && context != nullptr)
    *context = call.hooks->primary.ToProgram(*context);
  return result;
}

int GetStreamContexts(Call& call) {
  const int result = GetStreamContext(call);
  if (result == CUDA_SUCCESS) HidePool(call, 2);
  return result;
}

int GetStreamGreenContext(Call& call) {
  const int result = Describe(call);
  if (result == CUDA_SUCCESS) HidePool(call, 1);
  return result;
}

int GetStreamFlags(Call& call) {
  const OnStream on(call, /*ordered=*/false);
  const int result = call.Forward();
  Primary& primary = call.hooks->primary;
  StreamOrder* order = primary.order();
  if (result == CUDA_SUCCESS && order != nullptr &&
      (on.stream() == CU_STREAM_LEGACY ? primary.PoolIsCurrent() : order->Blocks(on.stream())))
    *call.Get<unsigned*>(1) &= ~unsigned{CU_STREAM_NON_BLOCKING};
  return result;
}

int GetStreamPriority(Call& call) {
  const int result = Describe(call);
  const std::optional<int> asked = call.hooks->priorities.Find(call.Get<CUstream>(0));
  if (result != CUDA_SUCCESS || !asked) return result;
  int lowest = 0;
  int highest = *asked;
  cuda::Api().cuCtxGetStreamPriorityRange(&lowest, &highest);
  *call.Get<int*>(1) = std::min(std::max(*asked, highest), lowest);
  return result;
}

int SynchronizeStream(Call& call) {
  const OnStream on(call);
  Traffic& traffic = call.hooks->traffic;
  const uint64_t mark = traffic.mark();
  const int result = traffic.Await(call);
  if (result == CUDA_SUCCESS) traffic.Synchronized(mark, cuda::CurrentContext(), on.stream());
  return result;
}

int QueryStream(Call& call) {
  call.hooks->traffic.NotePoll();
  return Enqueue(call);
}

int QueryEvent(Call& call) {
  call.hooks->traffic.NotePoll();
  return call.Forward();
}

int AwaitEvent(Call& call) { return call.hooks->traffic.Await(call); }

int BeginCapture(Call& call) {
  const OnStream on(call);
  SetCapturing(on.stream(), true);
  const int result = call.Forward();
  if (result != CUDA_SUCCESS && (on.stream() == CU_STREAM_LEGACY || !Capturing(on.stream()))) {
    SetCapturing(on.stream(), false);
  }
  return result;
}

int EndCapture(Call& call) {
  const OnStream on(call, /*ordered=*/false);
  const int result = call.Forward();
  if (!Capturing(on.stream())) SetCapturing(on.stream(), false);
  return result;
}

int Enqueue(Call& call) {
  const OnStream on(call);
  // This may be a wait that the program ends only after a launch, so our kernel is loaded before
  // it.
  Agent& agent = call.hooks->agent;
  if ((agent.membership.channel().anchor_sms > 0 || agent.membership.preempts()) &&
      !Capturing(on.stream()))
    agent.contexts.Current();
  return call.Forward();
}

}  // namespace gpulane::preload
