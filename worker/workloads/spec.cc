#include "worker/workloads/spec.h"

namespace gpulane {
namespace {

// On an H100: about 12 µs for a lone block, and about 1 ms for a full wave.
constexpr uint32_t kShortIterations = 5'600;
constexpr uint32_t kLongIterations = 120'000;

struct Defaults {
  uint32_t wave_blocks;
  uint32_t matrix;
  uint64_t bytes;
};

WorkloadSpec Filled(WorkloadSpec spec, const Defaults& defaults) {
  const bool fma = spec.kind == WorkloadKind::kFma;
  if (spec.threads == 0) spec.threads = 256;
  if (spec.blocks == 0) {
    spec.blocks = spec.kind == WorkloadKind::kSmall ? 4 : defaults.wave_blocks * (fma ? 4 : 1);
  }
  if (spec.iterations == 0) spec.iterations = fma ? kLongIterations : kShortIterations;
  if (spec.matrix == 0) spec.matrix = defaults.matrix;
  if (spec.bytes == 0) spec.bytes = defaults.bytes;
  return spec;
}

}  // namespace

WorkloadSpec WithGpuDefaults(WorkloadSpec spec, uint32_t device_sms) {
  return Filled(spec, {.wave_blocks = 8 * device_sms, .matrix = 8192, .bytes = 256 << 20});
}

WorkloadSpec WithHostDefaults(WorkloadSpec spec) {
  return Filled(spec, {.wave_blocks = 8, .matrix = 192, .bytes = 16 << 20});
}

}  // namespace gpulane
