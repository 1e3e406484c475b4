#include "worker/supervisor/slurm.h"

#include "common/environment.h"
#include "common/grant_text.h"
#include "common/probe.h"
#include "common/text.h"

namespace gpulane {

absl::StatusOr<std::string> FollowSlurm(v1::JoinRequest& join) {
  if (Variable("SLURM_JOB_ID").empty() || !join.experiment().empty()) return "";
  v1::Request& request = *join.mutable_request();
  const std::string percent = Variable("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
  if (!percent.empty() && request.reserve().empty() && request.limit().empty()) {
    if (const int share = WholeText<int>(percent).value_or(0); share < 1 || share > 100)
      return Invalid(
          "the Slurm job's share, \"{}\", is not from 1 to 100%; ask for another gres/mps",
          Printable(percent));
    *(join.class_() == v1::REALTIME ? request.mutable_reserve() : request.mutable_limit()) =
        percent + "%";
  }
  if (!request.device().empty() || Variable("CUDA_VISIBLE_DEVICES").empty()) return "";
  // Slurm numbers a job's GPUs from 0 if it hides the others, so only CUDA can say which they are.
  const absl::StatusOr<std::vector<ProbedGpu>> gpus = ListGpus();
  if (!gpus.ok()) {
    request.set_device(kHostDevice);
    return fmt::format("this Slurm job can use no GPU ({})", Message(gpus.status()));
  }
  request.set_device(
      gpus->at(WholeText<size_t>(Variable("SLURM_LOCALID")).value_or(0) % gpus->size()).uuid);
  return "on this Slurm job's GPU";
}

}  // namespace gpulane
