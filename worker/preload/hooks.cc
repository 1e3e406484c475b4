#include "worker/preload/hooks.h"

#include <cstdio>
#include <cstdlib>

#include "worker/library/calls.h"
#include "worker/library/confinement.h"
#include "worker/runtime/job_error.h"

namespace gpulane {
namespace preload {
namespace {

std::atomic<const char*> unknown_entry_point = nullptr;

bool DriverUsable(Membership& membership) {
  try {
    cuda::Api();
    return true;
  } catch (const JobError& error) {
    membership.ReportProblem(std::string("cannot be followed: ") + error.what());
    return false;
  }
}

}  // namespace

Hooks& Hooks::Get() {
  static std::atomic<Hooks*> the_hooks = nullptr;
  Guest& guest = Guest::Get();
  Hooks* hooks = the_hooks.load(std::memory_order_acquire);
  if (hooks != nullptr && &hooks->guest == &guest) return *hooks;
  const auto paused = guest.Pause();
  hooks = the_hooks;
  if (hooks == nullptr || &hooks->guest != &guest) the_hooks = hooks = new Hooks(guest);
  return *hooks;
}

bool Active() {
  Membership& membership = Guest::Get().membership;
  if (!membership.joined()) return false;
  if (unknown_entry_point.load(std::memory_order_relaxed) != nullptr) {
    if (const char* name = unknown_entry_point.exchange(nullptr)) {
      membership.ReportProblem(std::string("may launch through a form of ") + name +
                               " that is newer than gpulane");
    }
  }
  static const bool usable = DriverUsable(membership);
  return usable;
}

void StopIfDying() {
  const Guest& guest = Guest::Get();
  if (guest.ending() == Guest::Ending::kDeath) guest.HoldBack();
}

void NoteUnknownEntryPoint(const char* name) { unknown_entry_point = strdup(name); }

CUresult RefuseIfUnprotected() {
  static const bool required = std::getenv(abi::kRequireVariable) != nullptr;
  if (!required) return CUDA_SUCCESS;
  const Membership& membership = Guest::Get().membership;
  if (membership.joined() && membership.self().problem.Get().empty()) return CUDA_SUCCESS;
  std::fprintf(stderr, "gpulane: --require-protection keeps process %d off the GPU: %s\n", getpid(),
               membership.Unprotected().c_str());
  return CUDA_ERROR_NOT_PERMITTED;
}

OnStream::OnStream(Call& call, bool ordered) {
  if (call.stream_argument != Call::kImpliedStream) {
    Resolve(call, call.Get<CUstream>(call.stream_argument), ordered);
    if (stream_ != CU_STREAM_LEGACY) call.Set(call.stream_argument, stream_);
    return;
  }
  // In a pool the legacy stream serves: it comes after the thread's own, and before its next work.
  if (call.legacy_twin != nullptr && Hooks::Get().primary.CurrentOrder() != nullptr) {
    call.function = std::exchange(call.legacy_twin, nullptr);
  }
  Resolve(call, nullptr, ordered);
}

OnStream::OnStream(Call& call, CUstream* stream) {
  Resolve(call, *stream, /*ordered=*/true);
  if (stream_ != CU_STREAM_LEGACY) *stream = stream_;
}

void OnStream::Resolve(const Call& call, CUstream named, bool ordered) {
  stream_ = named;
  if (named == nullptr)
    stream_ = call.legacy_twin == nullptr ? CU_STREAM_LEGACY : CU_STREAM_PER_THREAD;
  StreamOrder* order = Hooks::Get().primary.CurrentOrder();
  if (order == nullptr) return;
  if (stream_ == CU_STREAM_PER_THREAD) stream_ = order->PerThread();
  if (!ordered) return;
  order_ = order;
  order_->Before(stream_);
}

OnStream::~OnStream() {
  if (order_ != nullptr) order_->After(stream_);
}

}  // namespace preload

bool Preloaded() { return true; }

CUcontext Confined(CUcontext context) { return preload::Hooks::Get().primary.ToDriver(context); }

CUstream Confined(CUstream stream) {
  preload::StreamOrder* order = preload::Hooks::Get().primary.CurrentOrder();
  return order != nullptr && stream == CU_STREAM_PER_THREAD ? order->PerThread() : stream;
}

bool KeepsToPool(CUcontext context) {
  const preload::Primary& primary = preload::Hooks::Get().primary;
  return primary.sms() == 0 || context == primary.pool_context();
}

// NOLINTNEXTLINE(readability-identifier-naming): kPreloadedCalls.
extern "C" const Calls* gpulane_preloaded_calls() { return OwnCalls(); }

}  // namespace gpulane
