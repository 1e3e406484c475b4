// The built-in workloads and their sizes.
#pragma once

#include <array>
#include <cstdint>

namespace gpulane {

enum class WorkloadKind : uint32_t {
  kSmall,
  kWide,
  kFma,
  kGemm,
  kPhase,
  kSolve,
  kMembw,
  kCopy,
  kPipeline
};
inline constexpr std::array kWorkloadNames = {"small", "wide",  "fma",  "gemm",    "phase",
                                              "solve", "membw", "copy", "pipeline"};

// How data moves to and from the host. kAuto follows the grant; for a pipeline it is the engine.
enum class CopyPath : uint32_t { kAuto, kEngine, kKernel, kFused };
enum class HostMemory : uint32_t { kMapped, kPinned, kPageable };

// A size of 0 takes the workload's default.
struct WorkloadSpec {
  WorkloadKind kind = WorkloadKind::kSmall;
  uint32_t blocks = 0;                           // small, wide, fma
  uint32_t threads = 0;                          // small, wide, fma
  uint32_t iterations = 0;                       // small, wide, fma, pipeline
  uint32_t matrix = 0;                           // gemm, solve
  uint32_t samples = 4096;                       // phase
  uint64_t bytes = 0;                            // membw, copy, pipeline
  uint32_t chunks = 16;                          // pipeline
  HostMemory host_memory = HostMemory::kMapped;  // pipeline
  CopyPath copy_path = CopyPath::kAuto;
  // The grid of a pipeline's copy kernels, unless the GPU has been calibrated.
  uint32_t copy_blocks = 16;
  uint32_t copy_threads = 512;
  // Bulk: cuts each job into this many kernels or copies, each that much shorter.
  uint32_t slices = 1;
  // Realtime: transfers from the host before each job, and to the host after it.
  uint64_t copy_in_bytes = 0;
  uint64_t copy_out_bytes = 0;

  bool RunsFmaKernel() const { return kind <= WorkloadKind::kFma; }
  bool UsesLibraries() const { return kind >= WorkloadKind::kGemm && kind <= WorkloadKind::kSolve; }
  bool MovesBytes() const { return kind >= WorkloadKind::kMembw; }
};

// `device_sms` is the whole GPU's count, so that a job is the same work under every grant.
WorkloadSpec WithGpuDefaults(WorkloadSpec spec, uint32_t device_sms);
WorkloadSpec WithHostDefaults(WorkloadSpec spec);

// On a GPU: the warps that a job can keep busy at once, and its largest transfer to or from the
// host.
uint64_t WarpsOf(const WorkloadSpec& spec);
uint64_t CopyBytesOf(const WorkloadSpec& spec);

// The `index`th of `parts` nearly equal stretches of `total`. Each begins at a multiple of `unit`.
struct Stretch {
  uint64_t first;
  uint64_t length;
};
Stretch PartOf(uint64_t total, uint32_t parts, uint32_t index, uint64_t unit = 1);

}  // namespace gpulane
