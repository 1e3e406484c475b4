#pragma once

#include <cstdint>

#include "worker/runtime/cuda/device.h"

namespace gpulane::cuda {

// A green context on the first `sms` SMs of the device, current on this thread while it exists.
//
// Every process cuts the device into the same smallest groups and takes them from the front. So
// pools of one size are the same SMs, a smaller pool lies within a larger, and the SMs at the back
// stay free. NVIDIA does not promise that the cut is the same each time; the benchmarks show it.
class Pool {
 public:
  Pool(const PrimaryContext& primary, uint32_t sms);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // As the driver reports it.
  uint32_t sms() const;

  // The multiple of SMs in which this driver makes pools; 0 if it makes none.
  static uint32_t Step(const PrimaryContext& primary);

 private:
  const PrimaryContext& primary_;
  CUgreenCtx green_ = nullptr;
};

}  // namespace gpulane::cuda
