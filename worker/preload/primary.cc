#include "worker/preload/primary.h"

#include <algorithm>
#include <ranges>

#include "worker/driver/job_error.h"

namespace gpulane::preload {

void Primary::Retained(CUcontext handle) {
  {
    const MutexLock lock(mutex_);
    handle_ = handle;
    ++retains_;
    active_for_us_ = false;
    Open();
  }
  Settle();
}

bool Primary::Releasing() {
  const MutexLock lock(mutex_);
  // An exiting process has drained already, and the driver may have shut down.
  const bool last = retains_ > 0 && --retains_ == 0 && agent_.ending() == Agent::Ending::kNone;
  if (last) Close();
  return last;
}

void Primary::Resetting() {
  const MutexLock lock(mutex_);
  MutexLock handles(handles_mutex_);
  const bool refused = !greens_.empty();
  handles.Unlock();
  if (!refused) Close();
}

void Primary::Open() {
  if (pool_context_ != nullptr || sms() == 0) return;
  const RelaxedCapture relaxed;
  const cuda::Visit visit(cuda::CurrentContext());
  try {
    primary_.emplace(cuda::Device::All().at(0));
    handle_ = primary_->handle();
    pool_.emplace(*primary_, agent_.membership.channel().placement().pool);
    order_.emplace();
    agent_.membership.self().sms = pool_->sms();
    Created(pool_->context());
    pool_context_ = pool_->context();
  } catch (const JobError& error) {
    failed_ = true;
    pool_.reset();
    primary_.reset();
    agent_.membership.ReportProblem(std::string("has no pool: ") + error.what(), abi::Part::kPool);
  }
}

void Primary::Close() {
  agent_.Forget(pool_context_);
  agent_.Forget(handle_);
  if (pool_context_ == nullptr) return;
  CUcontext after = ToProgram(cuda::CurrentContext());
  {
    const MutexLock lock(handles_mutex_);
    retired_.insert(pool_context_);
    any_retired_ = true;
  }
  cuda::Api().cuCtxSetCurrent(pool_context_.exchange(nullptr));
  active_for_us_ = false;
  order_.reset();
  pool_.reset();
  primary_.reset();
  cuda::Api().cuCtxSetCurrent(after);
}

std::optional<CUdevResource> Primary::Resource() {
  const MutexLock lock(mutex_);
  const bool opens = pool_context_ == nullptr;
  Open();
  if (pool_context_ == nullptr) return std::nullopt;
  if (opens) active_for_us_ = true;
  CUdevResource resource = {};
  cuda::Api().cuGreenCtxGetDevResource(pool_->green(), &resource, CU_DEV_RESOURCE_TYPE_SM);
  return resource;
}

void Primary::AddGreen(CUgreenCtx green) {
  CUcontext context = nullptr;
  cuda::Api().cuCtxFromGreenCtx(&context, green);
  Created(context);
  const MutexLock lock(mutex_);
  const MutexLock handles(handles_mutex_);
  ++retains_;
  active_for_us_ = false;
  greens_[green] = context;
}

void Primary::RemoveGreen(CUgreenCtx green) {
  MutexLock lock(handles_mutex_);
  const auto removed = greens_.extract(green);
  lock.Unlock();
  if (!removed) return;
  agent_.Forget(removed.mapped());
  Releasing();
}

bool Primary::IsOwnGreen(CUcontext context) {
  const MutexLock lock(handles_mutex_);
  return std::ranges::count(greens_ | std::views::values, context) > 0;
}

void Primary::Created(CUcontext context) {
  const MutexLock lock(handles_mutex_);
  retired_.erase(context);
}

StreamOrder* Primary::Settle() {
  if (pool_context_ == nullptr && !any_retired_) return nullptr;
  CUcontext current = cuda::CurrentContext();
  if (current == pool_context_) return order();
  CUcontext right = ToDriver(ToProgram(current));
  if (right == current) return nullptr;
  cuda::Api().cuCtxSetCurrent(right);
  return PoolIsCurrent() ? order() : nullptr;
}

CUcontext Primary::ToDriver(CUcontext context) const {
  CUcontext pool = pool_context_;
  return pool != nullptr && context == handle_ ? pool : context;
}

CUcontext Primary::ToProgram(CUcontext context) {
  if (context == nullptr) return context;
  if (context == pool_context_) return handle_;
  if (!any_retired_) return context;
  const MutexLock lock(handles_mutex_);
  return retired_.contains(context) ? handle_.load() : context;
}

}  // namespace gpulane::preload
