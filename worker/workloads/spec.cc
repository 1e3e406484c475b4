#include "worker/workloads/spec.h"

#include <algorithm>

namespace gpulane {
namespace {

// On an H100: about 12 µs for a lone block, and about 1 ms for a full wave.
constexpr uint32_t kShortIterations = 5'600;
constexpr uint32_t kLongIterations = 120'000;

struct Defaults {
  uint32_t wave_blocks;
  uint32_t matrix;
  uint64_t bytes;
  uint32_t pipeline_iterations;
};

WorkloadSpec Filled(WorkloadSpec spec, const Defaults& defaults) {
  const bool fma = spec.kind == WorkloadKind::kFma;
  if (spec.threads == 0) spec.threads = 256;
  if (spec.blocks == 0) {
    spec.blocks = spec.kind == WorkloadKind::kSmall ? 4 : defaults.wave_blocks * (fma ? 4 : 1);
  }
  if (spec.kind == WorkloadKind::kPipeline) {
    if (spec.iterations == 0) spec.iterations = defaults.pipeline_iterations;
    if (spec.bytes == 0) spec.bytes = defaults.bytes / 4;
  }
  if (spec.matrix == 0 && spec.kind == WorkloadKind::kSolve) spec.matrix = 32;
  if (spec.iterations == 0) spec.iterations = fma ? kLongIterations : kShortIterations;
  if (spec.matrix == 0) spec.matrix = defaults.matrix;
  if (spec.bytes == 0) spec.bytes = defaults.bytes;
  return spec;
}

}  // namespace

WorkloadSpec WithGpuDefaults(WorkloadSpec spec, uint32_t device_sms) {
  return Filled(spec, {.wave_blocks = 8 * device_sms,
                       .matrix = 8192,
                       .bytes = 256 << 20,
                       .pipeline_iterations = 2000});
}

WorkloadSpec WithHostDefaults(WorkloadSpec spec) {
  return Filled(spec,
                {.wave_blocks = 8, .matrix = 192, .bytes = 16 << 20, .pipeline_iterations = 2});
}

uint64_t WarpsOf(const WorkloadSpec& spec) {
  if (spec.kind == WorkloadKind::kCopy) return 0;
  if (spec.kind == WorkloadKind::kPhase) return std::max(spec.samples / 32, 32U);
  if (spec.kind == WorkloadKind::kSolve) return uint64_t{4} * WithGpuDefaults(spec, 1).matrix;
  if (!spec.RunsFmaKernel()) return UINT32_MAX;
  constexpr uint32_t kMoreSmsThanAnyGpu = 4096;
  const WorkloadSpec sized = WithGpuDefaults(spec, kMoreSmsThanAnyGpu);
  return uint64_t{sized.blocks} * ((sized.threads + 31) / 32);
}

uint64_t CopyBytesOf(const WorkloadSpec& spec) {
  const uint64_t own = spec.kind >= WorkloadKind::kCopy ? WithGpuDefaults(spec, 1).bytes : 0;
  return std::max({own, spec.copy_in_bytes, spec.copy_out_bytes});
}

Stretch PartOf(uint64_t total, uint32_t parts, uint32_t index, uint64_t unit) {
  const uint64_t units = (total + unit - 1) / unit;
  const auto boundary = [&](uint64_t part) {
    return std::min(total, (units * part + parts - 1) / parts * unit);
  };
  return {boundary(index), boundary(index + 1) - boundary(index)};
}

}  // namespace gpulane
