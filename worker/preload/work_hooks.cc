// The handlers for what goes on a stream.

#include <algorithm>

#include "worker/preload/hooks.h"

namespace gpulane::preload {
namespace {

// The copy engine cannot be paused within a copy. This much takes about 160 µs over PCIe 5.
constexpr size_t kPieceBytes = 8 << 20;

int Submit(const Call& call, CUstream stream, const Traffic::Work& work) {
  const Traffic::Passage passage(Hooks::Get().traffic, stream, work);
  GuardExits();
  return call.Forward();
}

// Tells one kind of copy from another.
uint64_t KindOf(const Call& call) { return reinterpret_cast<uintptr_t>(call.function); }

// For a call that returns once all the stream's work has ended.
template <typename Body>
int Awaiting(CUstream stream, Body body) {
  Traffic& traffic = Hooks::Get().traffic;
  uint64_t mark = traffic.mark();
  const int result = body(mark);
  CUcontext context = nullptr;
  if (result == CUDA_SUCCESS && cuda::Api().cuCtxGetCurrent(&context) == CUDA_SUCCESS) {
    traffic.Synchronized(mark, context, stream);
  }
  return result;
}

// The arguments begin with destination, source and bytes.
int SubmitInPieces(Call call, CUstream stream) {
  const size_t bytes = call.arguments[2];
  if (bytes <= kPieceBytes || !Hooks::Get().traffic.Gated(/*copy=*/true) || Capturing(stream)) {
    return Submit(call, stream, {KindOf(call), bytes, /*copy=*/true});
  }
  int result = CUDA_SUCCESS;
  for (size_t done = 0; done < bytes && result == CUDA_SUCCESS; done += kPieceBytes) {
    call.arguments[2] = std::min(kPieceBytes, bytes - done);
    result = Submit(call, stream, {KindOf(call), call.arguments[2], /*copy=*/true});
    call.arguments[0] += kPieceBytes;
    call.arguments[1] += kPieceBytes;
  }
  return result;
}

}  // namespace

int LaunchKernel(Call& call) {
  const OnStream on(call);
  const uint64_t blocks =
      uint64_t{call.Get<unsigned>(1)} * call.Get<unsigned>(2) * call.Get<unsigned>(3);
  return Submit(call, on.stream(), {call.arguments[0], blocks});
}

int LaunchConfigured(Call& call) {
  const auto* given = call.Get<const CUlaunchConfig*>(0);
  if (given == nullptr) return call.Forward();
  CUlaunchConfig config = *given;
  const OnStream on(call, &config.hStream);
  call.Set(0, &config);
  return Submit(call, on.stream(),
                {call.arguments[1], uint64_t{config.gridDimX} * config.gridDimY * config.gridDimZ});
}

int LaunchGraph(Call& call) {
  const OnStream on(call);
  const Traffic::Passage passage(Hooks::Get().traffic, on.stream(), {call.arguments[0]});
  GuardExits();
  const int result = call.Forward();
  if (Anchor* anchor = passage.anchor(); anchor != nullptr && result == CUDA_SUCCESS)
    anchor->HoldUntilIdle(on.stream());
  return result;
}

int Copy(Call& call) {
  const OnStream on(call);
  return Submit(call, on.stream(), {.what = KindOf(call), .copy = true});
}

int CopyInPieces(Call& call) {
  const OnStream on(call);
  return SubmitInPieces(call, on.stream());
}

int CopyToHost(Call& call) {
  const OnStream on(call);
  return Awaiting(on.stream(), [&](uint64_t& mark) {
    ++mark;  // The copy itself. After more pieces than one, the guest's thread sees the end.
    return SubmitInPieces(call, on.stream());
  });
}

int SynchronizeStream(Call& call) {
  const OnStream on(call);
  return Awaiting(on.stream(), [&](uint64_t& /*mark*/) { return call.Forward(); });
}

int BeginCapture(Call& call) {
  const OnStream on(call);
  Traffic& traffic = Hooks::Get().traffic;
  traffic.SetCapturing(on.stream(), true);
  const int result = call.Forward();
  if (result != CUDA_SUCCESS && (on.stream() == CU_STREAM_LEGACY || !Capturing(on.stream()))) {
    traffic.SetCapturing(on.stream(), false);
  }
  return result;
}

int EndCapture(Call& call) {
  const OnStream on(call, /*ordered=*/false);
  const int result = call.Forward();
  if (!Capturing(on.stream())) Hooks::Get().traffic.SetCapturing(on.stream(), false);
  return result;
}

int Enqueue(Call& call) {
  const OnStream on(call);
  // This may be a wait that the program ends only after a launch, so the anchor is made before it.
  Guest& guest = Hooks::Get().guest;
  if (guest.membership.channel().anchor_sms > 0 && !Capturing(on.stream()))
    guest.contexts.Current();
  return call.Forward();
}

int Describe(Call& call) {
  const OnStream on(call, /*ordered=*/false);
  return call.Forward();
}

}  // namespace gpulane::preload
