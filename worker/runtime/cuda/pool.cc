#include "worker/runtime/cuda/pool.h"

#include <algorithm>
#include <vector>

#include "worker/runtime/job_error.h"

namespace gpulane::cuda {
namespace {

CUdevResource AllSms(const Device& device) {
  CUdevResource whole = {};
  GPULANE_CUDA(cuDeviceGetDevResource, device.handle(), &whole, CU_DEV_RESOURCE_TYPE_SM);
  return whole;
}

// What is left after as many groups of `step` as can be cut off, up to `count`.
CUdevResource Remainder(const CUdevResource& whole, uint32_t step, unsigned count) {
  if (count == 0) return whole;
  std::vector<CUdevResource> groups(count);
  CUdevResource left = {};
  GPULANE_CUDA(cuDevSmResourceSplitByCount, groups.data(), &count, &whole, &left, 0, step);
  return left;
}

std::vector<CUdevResource> SmallestGroups(const Device& device) {
  const CUdevResource whole = AllSms(device);
  std::vector<CUdevResource> groups(whole.sm.smCount);
  CUresult result = CUDA_SUCCESS;
  // Without co-scheduling the step is 2 SMs rather than 8, at the price of large clusters.
  for (const unsigned flags : {unsigned{CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING}, 0U}) {
    unsigned count = groups.size();
    result = Api().cuDevSmResourceSplitByCount(groups.data(), &count, &whole, nullptr, flags, 2);
    if (result != CUDA_SUCCESS) continue;
    groups.resize(count);
    break;
  }
  Check(result, "cuDevSmResourceSplitByCount");
  return groups;
}

}  // namespace

Pool::Pool(const PrimaryContext& primary, uint32_t sms, uint32_t step, Side side)
    : primary_(primary) {
  std::vector<CUdevResource> groups;
  if (step == 0) {
    groups = SmallestGroups(primary.device());
    if (side == Side::kOutside) std::ranges::reverse(groups);
    groups.resize(std::min<size_t>(sms / groups.at(0).sm.smCount, groups.size()));
  } else if (side == Side::kOutside) {
    const CUdevResource whole = AllSms(primary.device());
    unsigned count = (sms + step - 1) / step;
    groups.resize(count);
    GPULANE_CUDA(cuDevSmResourceSplitByCount, groups.data(), &count, &whole, nullptr, 0, step);
    groups.resize(count);
  } else {
    const CUdevResource whole = AllSms(primary.device());
    groups = {Remainder(whole, step, (whole.sm.smCount - std::min(sms, whole.sm.smCount)) / step)};
  }
  CUdevResourceDesc description = nullptr;
  GPULANE_CUDA(cuDevResourceGenerateDesc, &description, groups.data(), groups.size());
  GPULANE_CUDA(cuGreenCtxCreate, &green_, description, primary.device().handle(),
               CU_GREEN_CTX_DEFAULT_STREAM);
  GPULANE_CUDA(cuCtxFromGreenCtx, &context_, green_);
  GPULANE_CUDA(cuCtxSetCurrent, context_);
}

Pool::~Pool() {
  Api().cuCtxSetCurrent(primary_.handle());
  Api().cuGreenCtxDestroy(green_);
}

uint32_t Pool::sms() const {
  CUdevResource resource = {};
  GPULANE_CUDA(cuGreenCtxGetDevResource, green_, &resource, CU_DEV_RESOURCE_TYPE_SM);
  return resource.sm.smCount;
}

uint32_t Pool::Step(const PrimaryContext& primary) {
  if (Api().cuGreenCtxCreate == nullptr) return 0;
  try {
    const std::vector<CUdevResource> groups = SmallestGroups(primary.device());
    if (groups.size() < 2) return 0;
    // Only making one shows that the driver can, for this GPU and under MPS.
    const uint32_t step = groups[0].sm.smCount;
    const uint32_t largest = (primary.device().Sms() - 1) / step * step;
    return Pool(primary, largest).sms() == largest ? step : 0;
  } catch (const JobError&) {
    return 0;
  }
}

uint32_t Pool::Least(const PrimaryContext& primary, uint32_t step) {
  const uint32_t sms = primary.device().Sms();
  if (Api().cuGreenCtxCreate == nullptr || sms <= step) return 0;
  try {
    if (Pool(primary, sms - step, step).sms() != sms - step) return 0;
    return Remainder(AllSms(primary.device()), step, sms / step - 1).sm.smCount;
  } catch (const JobError&) {
    return 0;
  }
}

}  // namespace gpulane::cuda
