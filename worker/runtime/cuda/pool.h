#pragma once

#include <cstdint>

#include "worker/runtime/cuda/device.h"

namespace gpulane::cuda {

// A green context on `sms` SMs of the device, current on this thread while it exists.
//
// With a `step` of 0, every process cuts the device into the same smallest groups and takes them
// from the front. With another, it cuts off groups of that size and takes what is left, which can
// run large thread block clusters. Either way pools of one size are the same SMs, and a smaller
// pool lies within a larger. NVIDIA does not promise that the cut is the same each time; the
// benchmarks show it.
class Pool {
 public:
  // kOutside takes from the other end: the SMs that pools with this step leave free.
  enum class Side { kInside, kOutside };

  Pool(const PrimaryContext& primary, uint32_t sms, uint32_t step = 0, Side side = Side::kInside);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  CUcontext context() const { return context_; }
  // As the driver reports it.
  uint32_t sms() const;

  // The multiple of SMs in which this driver makes pools with a step of 0; 0 if it makes none.
  static uint32_t Step(const PrimaryContext& primary);
  // The smallest pool that it makes with this step; 0 if none.
  static uint32_t Least(const PrimaryContext& primary, uint32_t step);

 private:
  const PrimaryContext& primary_;
  CUgreenCtx green_ = nullptr;
  CUcontext context_ = nullptr;
};

}  // namespace gpulane::cuda
