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

  bool RunsFmaKernel() const { return kind <= WorkloadKind::kFma; }
  bool MovesBytes() const { return kind >= WorkloadKind::kMembw; }
};

// `device_sms` is the whole GPU's count, so that a job is the same work under every grant.
WorkloadSpec WithGpuDefaults(WorkloadSpec spec, uint32_t device_sms);
WorkloadSpec WithHostDefaults(WorkloadSpec spec);

}  // namespace gpulane
