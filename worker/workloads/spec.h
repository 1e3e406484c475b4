// The built-in workloads and their sizes.
#pragma once

#include <array>
#include <cstdint>

namespace gpulane {

enum class WorkloadKind : uint32_t { kSmall, kWide, kFma, kGemm, kMembw, kCopy };
inline constexpr std::array kWorkloadNames = {"small", "wide", "fma", "gemm", "membw", "copy"};

// A size of 0 takes the workload's default.
struct WorkloadSpec {
  WorkloadKind kind = WorkloadKind::kSmall;
  uint32_t blocks = 0;      // small, wide, fma
  uint32_t threads = 0;     // small, wide, fma
  uint32_t iterations = 0;  // small, wide, fma
  uint32_t matrix = 0;      // gemm
  uint64_t bytes = 0;       // membw, copy
  // Bulk: cuts each job into this many kernels or copies, each that much shorter.
  uint32_t slices = 1;
  // Realtime: transfers from the host before each job, and to the host after it.
  uint64_t copy_in_bytes = 0;
  uint64_t copy_out_bytes = 0;

  bool RunsFmaKernel() const { return kind <= WorkloadKind::kFma; }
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
