#pragma once

#include <string>

#include "common/os/wait.h"
#include "gpulane/v1/report.pb.h"
#include "worker/supervisor/builtin/job_process.h"
#include "worker/supervisor/clearance.h"
#include "worker/supervisor/options.h"
#include "worker/supervisor/restarts.h"
#include "worker/supervisor/session/record_folder.h"

namespace gpulane {

// Keeps a job process running under the coordinator's current grant, and passes its figures up.
// Everything given to it must outlive it.
class Supervisor {
 public:
  Supervisor(const WorkerOptions& options, CoordinatorLink& link, JobProcess& job,
             const StopSignals& signals)
      : options_(options),
        link_(link),
        job_(job),
        signals_(signals),
        folder_(options.deadline_ns, options.realtime(), &link.recorder()) {}

  // Returns the worker's own report, once its work is done or it has been stopped.
  v1::WorkerReport Run();

 private:
  void TakeSignals();
  void Collect();
  void Recover(const std::string& cause);
  void Start(const v1::Orders& orders);
  void Steer(const v1::Orders& orders);
  void FailIfStuck();
  void Drain();
  void Evict();
  bool Cleared(const v1::Orders& orders);
  void Publish();
  v1::WorkerState State() const;
  void Fail(const std::string& failure);

  const WorkerOptions& options_;
  CoordinatorLink& link_;
  JobProcess& job_;
  const StopSignals& signals_;
  RecordFolder folder_;
  Clearance clearance_{options_, link_};
  Restarts restarts_;
  // Why the job process has lost its device, from when that is known until another has started.
  std::string loss_;

  bool ending_ = false;
  bool abandoned_ = false;  // Leaving although the job process still exists.
  std::string failure_;
  int64_t evict_at_ns_ = 0;  // 0 unless the job process has been told to drain.
  bool eviction_failed_ = false;
};

}  // namespace gpulane
