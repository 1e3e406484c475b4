// The handlers for devices and contexts.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "common/gpu/channel_groups.h"
#include "worker/agent/mechanisms/mps/opening.h"
#include "worker/preload/hooks.h"
#include "worker/preload/unknown_functions.h"

namespace gpulane::preload {
namespace {

// Only a wait for the primary context includes the program's own green contexts.
int Synchronize(const Call& call, CUcontext named) {
  Hooks& hooks = Hooks::Get();
  CUcontext context = named == nullptr ? cuda::CurrentContext() : hooks.primary.ToDriver(named);
  const uint64_t mark = hooks.traffic.mark();
  std::optional<cuda::Visit> visit;
  if (named == nullptr && hooks.primary.PoolIsCurrent()) visit.emplace(hooks.primary.handle());
  // This waits for every stream, and so for a warp that lingers.
  if (Context* own = hooks.agent.contexts.Find(context); own != nullptr && own->linger() != nullptr)
    own->linger()->End();
  const int result = hooks.traffic.Await(call);
  if (result == CUDA_SUCCESS) hooks.traffic.Synchronized(mark, context, nullptr);
  return result;
}

// For both calls that have a resource and its type as their second and third arguments.
int GetResource(const Call& call) {
  const int result = call.Forward();
  if (result != CUDA_SUCCESS || call.Get<CUdevResourceType>(2) != CU_DEV_RESOURCE_TYPE_SM)
    return result;
  if (const auto pool = Hooks::Get().primary.Resource()) *call.Get<CUdevResource*>(1) = *pool;
  return result;
}

void NoteContext(Agent& agent) {
  agent.membership.self().has_context = true;
  if (!agent.has_siblings()) return;
  ChannelGroups::Get().Label(agent.membership.part());
  CheckAttachment(agent.membership);
}

// Its worker cannot know why, so nobody else can say.
void WarnIfLeftOut(const Membership& membership) {
  static std::atomic<pid_t> warned = 0;
  if (membership.joined() || std::getenv(abi::kChannelVariable) == nullptr ||
      warned.exchange(getpid()) == getpid())
    return;
  std::fprintf(stderr, "gpulane: process %d runs unprotected: %s\n", getpid(),
               membership.Unprotected().c_str());
}

}  // namespace

int Init(Call& call) {
  // Join first, so that the worker knows this process before MPS lists it.
  NoteLinkedFunctions();
  Membership& membership = Agent::Get().membership;
  const bool active = Active(membership);
  if (membership.ungated_bulk()) return RefuseIfUnprotected(membership);
  if (active) PrepareToOpen(membership);
  const int result = call.Forward();
  if (result != CUDA_SUCCESS) return result;
  if (active) CheckAttachment(Hooks::Get().agent.membership);
  const CUresult refused = RefuseIfUnprotected(membership);
  if (refused == CUDA_SUCCESS) WarnIfLeftOut(membership);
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

int GetDeviceResource(Call& call) { return GetResource(call); }

int GetContextResource(Call& call) {
  return Hooks::Get().primary.IsOwnGreen(call.Get<CUcontext>(0)) ? call.Forward()
                                                                 : GetResource(call);
}

int RetainPrimary(Call& call) {
  NoteLinkedFunctions();
  if (const CUresult refused = RefuseIfUnprotected(Agent::Get().membership);
      refused != CUDA_SUCCESS)
    return refused;
  Hooks* const hooks = Hooks::OfDevice(call.Get<CUdevice>(1));
  const int result = call.Forward();
  if (result != CUDA_SUCCESS || hooks == nullptr) return result;
  NoteContext(hooks->agent);
  hooks->primary.Retained(*call.Get<CUcontext*>(0));
  return result;
}

int ReleasePrimary(Call& call) {
  Hooks* const hooks = Hooks::OfDevice(call.Get<CUdevice>(0));
  if (hooks != nullptr && hooks->primary.Releasing())
    hooks->memory.ledger.RemoveAllOf(hooks->primary.handle());
  return call.Forward();
}

int ResetPrimary(Call& call) {
  Hooks* const hooks = Hooks::OfDevice(call.Get<CUdevice>(0));
  if (hooks != nullptr) hooks->primary.Resetting();
  const int result = call.Forward();
  if (result != CUDA_SUCCESS || hooks == nullptr) return result;
  hooks->memory.ledger.RemoveAllOf(hooks->primary.handle());
  hooks->priorities.Clear();
  hooks->collectives.Clear();
  return result;
}

int GetPrimaryState(Call& call) {
  const int result = call.Forward();
  if (result == CUDA_SUCCESS && Hooks::Get().primary.active_for_us()) *call.Get<int*>(2) = 0;
  return result;
}

int CreateContext(Call& call) {
  if (const CUresult refused = RefuseIfUnprotected(Agent::Get().membership);
      refused != CUDA_SUCCESS)
    return refused;
  const int result = call.Forward();
  if (result != CUDA_SUCCESS) return result;
  NoteContext(Agent::Get());
  Hooks::Get().primary.Created(*call.Get<CUcontext*>(0));
  return result;
}

int DestroyContext(Call& call) {
  auto* context = call.Get<CUcontext>(0);
  Hooks::ForEach([&](Hooks& hooks) { hooks.agent.Forget(context); });
  const int result = call.Forward();
  if (result == CUDA_SUCCESS)
    Hooks::ForEach([&](Hooks& hooks) { hooks.memory.ledger.RemoveAllOf(context); });
  return result;
}

int CreateGreenContext(Call& call) {
  const int result = call.Forward();
  if (Hooks* hooks = Hooks::OfDevice(call.Get<CUdevice>(2));
      result == CUDA_SUCCESS && hooks != nullptr) {
    NoteContext(hooks->agent);
    hooks->primary.AddGreen(*call.Get<CUgreenCtx*>(0));
  }
  return result;
}

int DestroyGreenContext(Call& call) {
  Hooks::ForEach([&](Hooks& hooks) { hooks.primary.RemoveGreen(call.Get<CUgreenCtx>(0)); });
  return call.Forward();
}

int SetContext(Call& call) {
  call.Set(0, Hooks::Get().primary.ToDriver(call.Get<CUcontext>(0)));
  return call.Forward();
}

int GetContext(Call& call) {
  const int result = call.Forward();
  auto* context = call.Get<CUcontext*>(0);
  if (result == CUDA_SUCCESS && context != nullptr)
    *context = Hooks::Get().primary.ToProgram(*context);
  return result;
}

int InContext(Call& call) { return call.Forward(); }

// For a call about the current context that a green one would answer differently.
int AskPrimary(Call& call) {
  const Primary& primary = Hooks::Get().primary;
  if (!primary.PoolIsCurrent()) return call.Forward();
  const cuda::Visit visit(primary.handle());
  return call.Forward();
}

// The program reads them from the primary context, and waits in the pool.
int SetContextFlags(Call& call) {
  if (Hooks::Get().primary.PoolIsCurrent()) call.Forward();
  return AskPrimary(call);
}

int GetAffinity(Call& call) {
  const int result = AskPrimary(call);
  if (const Primary& primary = Hooks::Get().primary;
      result == CUDA_SUCCESS && primary.PoolIsCurrent())
    call.Get<CUexecAffinityParam*>(0)->param.smCount.val = primary.sms();
  return result;
}

int SynchronizeContext(Call& call) { return Synchronize(call, nullptr); }

int SynchronizeNamedContext(Call& call) { return Synchronize(call, call.Get<CUcontext>(0)); }

}  // namespace gpulane::preload
