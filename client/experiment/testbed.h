#pragma once

#include <memory>
#include <optional>
#include <span>
#include <thread>

#include "client/connection.h"
#include "client/experiment/helper.h"
#include "client/experiment/progress.h"
#include "client/experiment/scenario.h"
#include "client/experiment/verdict.h"
#include "common/wait.h"

namespace gpulane {

// One device, held for an evaluation: the running coordinator's or, if there is none, that of a
// private one. However this process ends, its workers and its policy change end too.
class Testbed {
 public:
  // The scenario must outlive it.
  static absl::StatusOr<std::unique_ptr<Testbed>> Open(const Address& address,
                                                       const Scenario& scenario);

  ~Testbed();

  const Connection& connection() const { return *connection_; }
  const v1::DeviceStatus& device() const { return state_.device(); }
  // Becomes readable when the user interrupts.
  int interrupt_fd() const { return signals_.fd(); }

  absl::Status SetPolicy(const std::string& policy);
  absl::Status Store(const v1::Calibration& calibration);
  // Runs the participants together, and measures a stretch in which all of them are warm.
  absl::StatusOr<WorkerReports> Measure(const std::string& policy,
                                        std::span<const Participant> participants,
                                        const Progress& progress);

 private:
  explicit Testbed(const Scenario& scenario) : scenario_(scenario) {}

  absl::Status StartPrivateCoordinator();
  void CancelIfInterruptedInVain(const std::stop_token& stop);
  absl::Status Step(const v1::ExperimentStep& step);
  absl::Status StartWorkers(std::span<const Participant> participants, bool realtime,
                            std::vector<Helper>& workers);
  absl::Status AwaitRunning(std::vector<Helper>& workers);
  // Waits a moment, and fails if a worker has ended or the user has interrupted.
  absl::Status Pause(int64_t ns, std::vector<Helper>& workers);
  absl::StatusOr<WorkerReports> Figures() const;

  const Scenario& scenario_;
  const StopSignals signals_;
  // Destroyed in the reverse of this order.
  std::optional<Helper> private_coordinator_;
  std::optional<Connection> connection_;
  std::unique_ptr<ExperimentLease> lease_;
  std::jthread canceller_;
  v1::ExperimentState state_;
};

}  // namespace gpulane
