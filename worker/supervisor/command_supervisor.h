#pragma once

#include <optional>
#include <set>
#include <string>

#include "worker/supervisor/clearance.h"
#include "worker/supervisor/command_link.h"
#include "worker/supervisor/command_process.h"
#include "worker/supervisor/group_witness.h"

namespace gpulane {

// Runs a user's command under the coordinator's grant, passes its figures up, and stops it in the
// order that is safe under MPS. Everything given to it must outlive it.
class CommandSupervisor {
 public:
  // Besides those that ask for a stop, these are passed on to the command.
  static std::vector<int> PassedSignals() { return {SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH}; }

  CommandSupervisor(const WorkerOptions& options, CoordinatorLink& link, GateKeeper& gate,
                    CommandLink& channel, const StopSignals& signals);

  // Returns the worker's own report, once all the command's processes have ended.
  v1::WorkerReport Run();
  // After that: how gpuworker should end. Nothing if it has a failure of its own to report.
  std::optional<ExitStatus> exit() const;

 private:
  absl::Status Start(const v1::Orders& orders);
  void TakeSignals();
  void Steer(const v1::Orders& orders);
  void BeginStop(int signal);
  void Send(int signal, const std::vector<ProcessInfo>& processes);
  void Evict();
  void Publish(bool ended);
  void Fail(const std::string& failure);
  std::string Failure() const;

  const WorkerOptions& options_;
  CoordinatorLink& link_;
  GateKeeper& gate_;
  CommandLink& channel_;
  const StopSignals& signals_;
  RecordFolder folder_;
  Clearance clearance_{options_, link_};
  const bool under_mps_;
  // With nothing inside it to make a signal safe, Ctrl-C must reach only this process.
  const bool own_session_;

  GroupWitness witness_;
  std::optional<CommandProcess> command_;
  uint64_t generation_ = 0;
  int64_t measure_from_ns_ = 0;
  bool explained_leftovers_ = false;

  int stop_signal_ = 0;  // 0 until a stop has begun.
  bool time_is_up_ = false;
  std::set<pid_t> asked_;
  int64_t evict_at_ns_ = 0;
  int64_t disarm_at_ns_ = 0;
  bool eviction_failed_ = false;
  bool terminated_ = false;
  bool abandoned_ = false;  // Leaving although the command still runs.
  std::string failure_;
};

}  // namespace gpulane
