#pragma once

#include <memory>

#include "worker/runtime/cuda/workload.h"
#include "worker/workloads/spec.h"

namespace gpulane::cuda {

// These allocate in the current context. The spec's defaults must have been filled in.
std::unique_ptr<Workload> MakeWorkload(const WorkloadSpec& spec);
std::unique_ptr<Workload> MakeGemm(const WorkloadSpec& spec);
std::unique_ptr<Workload> MakePhase(const WorkloadSpec& spec);
std::unique_ptr<Workload> MakeSolve(const WorkloadSpec& spec);
std::unique_ptr<Workload> MakePipeline(const WorkloadSpec& spec);
std::unique_ptr<Workload> AddCopies(std::unique_ptr<Workload> job, const WorkloadSpec& spec);

}  // namespace gpulane::cuda
