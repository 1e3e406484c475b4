#include "worker/preload/hooks.h"

#include <cstdio>
#include <cstdlib>

#include "worker/agent/confinement.h"
#include "worker/driver/job_error.h"
#include "worker/library/calls.h"
#include "worker/preload/unknown_functions.h"

namespace gpulane {
namespace preload {
namespace {

bool DriverUsable(Membership& membership) {
  try {
    cuda::Api();
    return true;
  } catch (const JobError& error) {
    membership.ReportProblem(std::string("cannot be followed: ") + error.what());
    return false;
  }
}

[[gnu::cold]] void ReportUnknown(Membership& membership, const char* function) {
  membership.ReportProblem(std::string("can use a form of ") + function +
                           " that is newer than gpulane, whose work would pass the gate unseen");
}

// The driver's own words for these say nothing of what to do.
[[gnu::cold]] void ExplainMpsError(int result) {
  constexpr int kNoDeviceLaunch = 811;  // CUDA_ERROR_CDP_NOT_SUPPORTED
  const char* advice = nullptr;
  if (result == kNoDeviceLaunch) {
    advice =
        "launches kernels from kernels (dynamic parallelism), which NVIDIA's MPS refuses with "
        "error 811. Give gpuworker --mps off";
  } else if (result == CUDA_ERROR_MPS_MAX_CLIENTS_REACHED ||
             result == CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED) {
    advice =
        "cannot open the GPU, since NVIDIA's MPS serves no more processes there. Start fewer, or "
        "stop a worker that `gpuctl status` lists";
  }
  static std::atomic<int> explained = 0;
  if (advice != nullptr && Agent::Get().membership.channel().placement().mps &&
      explained.exchange(result) != result)
    std::fprintf(stderr, "gpulane: process %d %s\n", getpid(), advice);
}

}  // namespace

Hooks& Hooks::Of(Agent& agent) {
  static std::array<std::atomic<Hooks*>, abi::kMostGpus> all;
  std::atomic<Hooks*>& place = all[agent.membership.part()];
  Hooks* hooks = place.load(std::memory_order_acquire);
  if (hooks != nullptr && &hooks->agent == &agent) return *hooks;
  const auto paused = agent.Pause();
  hooks = place;
  if (hooks == nullptr || &hooks->agent != &agent) place = hooks = new Hooks(agent);
  return *hooks;
}

Hooks* Hooks::OfDevice(CUdevice device) {
  Agent& agent = Agent::OfDevice(device);
  return agent.device == device ? &Of(agent) : nullptr;
}

bool Active(Membership& membership) {
  if (!membership.joined()) return false;
  if (const char* name = UnknownFunction(); name != nullptr && !membership.has_problem())
    ReportUnknown(membership, name);
  static const bool usable = DriverUsable(membership);
  return usable;
}

[[gnu::flatten]] int Handle(Handler* handler, Call& call) {
  if (handler != Init) {
    Agent& agent = Agent::Get();
    if (!Active(agent.membership)) {
      const CUresult refused = RefuseIfUnprotected(agent.membership);
      return refused == CUDA_SUCCESS ? call.Forward() : refused;
    }
    call.hooks = &Hooks::Of(agent);
    call.order = call.hooks->primary.Settle();
  }
  const int result = handler(call);
  if (result != CUDA_SUCCESS) ExplainMpsError(result);
  return result;
}

void StopIfDying() {
  const Agent& agent = Agent::Of(0);
  if (agent.ending() == Agent::Ending::kDeath) agent.HoldBack();
}

CUresult RefuseIfUnprotected(const Membership& membership) {
  static const bool required = std::getenv(abi::kRequireVariable) != nullptr;
  if (!membership.ungated_bulk() &&
      (!required || (membership.joined() && !membership.has_problem())))
    return CUDA_SUCCESS;
  if (static std::atomic<pid_t> told = 0; told.exchange(getpid()) != getpid()) {
    std::fprintf(stderr,
                 required
                     ? "gpulane: --require-protection keeps process %d off the GPU: %s\n"
                     : "gpulane: process %d is refused the GPU, as nothing could pause it: %s\n",
                 getpid(), membership.Unprotected().c_str());
  }
  return CUDA_ERROR_NOT_PERMITTED;
}

int Submit(const Call& call, CUstream stream, const Traffic::Work& work) {
  // A copy may be put on the stream of another GPU than the thread's.
  std::optional<cuda::Visit> visit;
  if (CUcontext own = nullptr; work.copy && call.hooks->agent.has_siblings() &&
                               cuda::Api().cuStreamGetCtx(stream, &own) == CUDA_SUCCESS &&
                               own != cuda::CurrentContext())
    visit.emplace(own);
  Hooks& hooks = visit ? Hooks::Get() : *call.hooks;
  const Membership& membership = hooks.agent.membership;
  const Traffic::GatedLaunch passage(hooks.traffic, stream, work);
  // Only now, since a context's first work may show up a problem.
  if (const CUresult refused = RefuseIfUnprotected(membership); refused != CUDA_SUCCESS)
    return refused;
  GuardExits(membership.self());
  const int result = call.Forward();
  result == CUDA_SUCCESS ? passage.Follow(work) : hooks.traffic.NoteFailure();
  return result;
}

OnStream::OnStream(Call& call, bool ordered) {
  if (call.subject != Call::kImpliedStream) {
    Resolve(call, call.Get<CUstream>(call.subject), ordered);
    if (stream_ != CU_STREAM_LEGACY) call.Set(call.subject, stream_);
    return;
  }
  // In a pool the legacy stream serves: it comes after the thread's own, and before its next work.
  if (call.legacy_twin != nullptr && call.order != nullptr) {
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
  if (call.order == nullptr) return;
  if (stream_ == CU_STREAM_PER_THREAD) stream_ = call.order->PerThread();
  if (!ordered) return;
  order_ = call.order;
  order_->Before(stream_);
}

OnStream::~OnStream() {
  if (order_ != nullptr) order_->After(stream_);
}

}  // namespace preload

bool Preloaded() { return true; }

void AdoptPrimary(CUcontext context) { preload::Hooks::Get().primary.Retained(context); }

CUstream Confined(CUstream stream) {
  preload::StreamOrder* order = preload::Hooks::Get().primary.Settle();
  return order != nullptr && stream == CU_STREAM_PER_THREAD ? order->PerThread() : stream;
}

bool KeepsToPool(CUcontext context) {
  preload::Primary& primary = preload::Hooks::Get().primary;
  return primary.sms() == 0 || context == primary.pool_context() || primary.IsOwnGreen(context);
}

// NOLINTNEXTLINE(readability-identifier-naming): kPreloadedCalls.
extern "C" const Calls* gpulane_preloaded_calls() { return OwnCalls(); }

}  // namespace gpulane
