#include "worker/preload/primary.h"

#include "worker/library/contexts.h"
#include "worker/runtime/job_error.h"

namespace gpulane::preload {

CUcontext Primary::ToDriver(CUcontext context) {
  if (context == nullptr) return context;
  if (!retained_ && (handle_ == nullptr || handle_ == context)) Open(context);
  return context == handle_ && pool_context_ != nullptr ? pool_context_.load() : context;
}

// The CUDA runtime gets the primary context's handle by a private route, so it is learnt here.
void Primary::Open(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  if (retained_ || failed_) return;
  const abi::CommandChannel& channel = membership_.channel();
  const RelaxedCapture relaxed;
  CUcontext before = nullptr;
  cuda::Api().cuCtxGetCurrent(&before);
  try {
    primary_.emplace(cuda::Device::All().at(0));
    handle_ = primary_->handle();
    if (context != handle_) {
      primary_.reset();
    } else if (channel.pool_sms > 0) {
      pool_.emplace(*primary_, channel.pool_sms, channel.pool_step);
      order_.emplace();
      membership_.self().sms = pool_->sms();
      pool_context_ = pool_->context();
    }
  } catch (const JobError& error) {
    failed_ = true;
    if (channel.pool_sms > 0)
      membership_.ReportProblem(std::string("has no pool: ") + error.what(), abi::Part::kPool);
  }
  retained_ = primary_.has_value();
  cuda::Api().cuCtxSetCurrent(before);
}

StreamOrder* Primary::CurrentOrder() {
  if (pool_context_ == nullptr) return nullptr;
  CUcontext current = nullptr;
  cuda::Api().cuCtxGetCurrent(&current);
  return current == pool_context_ ? &*order_ : nullptr;
}

void Primary::Release() {
  const std::scoped_lock lock(mutex_);
  CUcontext before = nullptr;
  cuda::Api().cuCtxGetCurrent(&before);
  // With none current, the runtime sets the context again, and so gets a new pool.
  if (before == pool_context_ || before == handle_) before = nullptr;
  pool_context_ = nullptr;
  retained_ = false;
  order_.reset();
  pool_.reset();
  primary_.reset();
  cuda::Api().cuCtxSetCurrent(before);
}

}  // namespace gpulane::preload
