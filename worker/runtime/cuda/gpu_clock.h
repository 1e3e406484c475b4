#pragma once

#include <cstdint>

#include "worker/runtime/clock_map.h"
#include "worker/runtime/cuda/device.h"
#include "worker/runtime/cuda/resources.h"
#include "worker/runtime/cuda/stamps.h"

namespace gpulane::cuda {

// Keeps GPU times mapped onto the host's clock.
//
// Ten times a second a one-thread kernel reads a word in which the host keeps writing its time,
// then reads the GPU's timer, and the host notes when the answer arrives. The two host times
// bracket the GPU's to within a PCIe round trip, however long the kernel had to queue.
class GpuClock {
 public:
  // Kernels can stamp themselves with %globaltimer; libraries' kernels and copies need events.
  enum class Source { kGlobalTimer, kEvents };

  static Module LoadKernels();

  // Takes the first readings, in the current context.
  GpuClock(const Device& device, const Module& clock_module, Source source, int stream_priority);
  GpuClock(const GpuClock&) = delete;
  GpuClock& operator=(const GpuClock&) = delete;
  ~GpuClock();

  // See Executor::Tend.
  bool Tend(int64_t now_ns, bool quiet);

  // Begins a reading, unless one is under way.
  void ReadSoon(int64_t now_ns) {
    if (!reading_) BeginReading(now_ns);
  }

  ClockMap::HostTime ToHost(uint64_t global_timer_ns) const;
  // The event must have happened.
  ClockMap::HostTime ToHost(CUevent event) const;

 private:
  void BeginReading(int64_t now_ns);
  bool FinishReading();
  int64_t EventTimeNs(CUevent event) const;

  const Source source_;
  const int64_t tick_ns_;
  const Kernel<ReadClocks> kernel_;
  const Stream stream_;
  // The first holds the host's time, and the second the kernel's answer.
  const MappedArray<StampPair> words_;

  // Events tell only the time between two of them, so each reading's event is placed relative to
  // that of the reading before. The drift correction absorbs the rounding.
  Event anchor_;
  Event pending_;
  int64_t anchor_ns_ = 0;

  ClockMap map_;
  uint64_t readings_ = 0;
  bool reading_ = false;
  int64_t began_ns_ = 0;
  int64_t interval_ns_ = 0;
};

}  // namespace gpulane::cuda
