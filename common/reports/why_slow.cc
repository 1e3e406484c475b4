#include "common/reports/why_slow.h"

#include <fmt/format.h>

#include "common/reports/cells.h"

namespace gpulane {
namespace {

std::string LargestPartText(const v1::SlowJob& job) {
  switch (job.cause()) {
    case v1::SlowJob::HOST_LATE:
      return "the host submitted it late";
    case v1::SlowJob::QUEUED_IN_PROGRAM:
      return "it waited in the program, such as behind earlier requests";
    case v1::SlowJob::OBSERVING:
      return "the host noticed its end late";
    case v1::SlowJob::WAITING:
      return 2 * job.behind_own_us() > job.waiting_us() && job.has_waiting_us()
                 ? "it waited behind its own earlier jobs"
                 : "it waited to start";
    case v1::SlowJob::WAITING_OR_RUNNING:
      return "not known: it was waiting or running";
    default:
      return "its own run time";
  }
}

}  // namespace

std::string WhySlow(const v1::SlowJob& job) {
  if (job.on_device().empty()) return LargestPartText(job);
  // A job that is far shorter than the neighbour's kernels has not waited for one to end.
  const bool passed = job.on_device_added_us() > 0 && job.latency_us() < job.on_device_job_us() / 4;
  const std::string neighbour =
      job.on_device() +
      (job.on_device_job_us() > 0 && !passed
           ? fmt::format(" ({} at a time)", TimeCell(true, job.on_device_job_us()))
           : "");
  const bool unexplained = job.on_device_added_us() < job.latency_us() / 2;
  if (job.cause() == v1::SlowJob::WAITING && !passed && (!unexplained || job.behind_own_us() == 0))
    return "it waited behind " + neighbour;
  // A stored result may name a neighbour that was only present.
  if (job.on_device_added_us() == 0) return LargestPartText(job);
  return fmt::format("{}{} added {}", unexplained ? LargestPartText(job) + "; " : "", neighbour,
                     TimeCell(true, job.on_device_added_us()));
}

}  // namespace gpulane
