#include "client/experiment/testbed.h"

#include <algorithm>

#include "client/experiment/private_coordinator.h"

namespace gpulane {
namespace {

constexpr int64_t kStartTimeoutNs = 180 * kSecond;
// How long after Ctrl-C the coordinator has to end the experiment in order.
constexpr int64_t kInterruptPatienceNs = 5 * kSecond;

}  // namespace

absl::StatusOr<std::unique_ptr<Testbed>> Testbed::Open(const Address& address,
                                                       const Scenario& scenario) {
  std::unique_ptr<Testbed> testbed(new Testbed(scenario));
  absl::StatusOr<Connection> running = Connection::Open(address, 200 * kMillisecond);
  if (absl::IsUnavailable(running.status())) {
    RETURN_IF_ERROR(testbed->StartPrivateCoordinator());
  } else {
    ASSIGN_OR_RETURN(testbed->connection_, std::move(running));
  }
  testbed->lease_ = testbed->connection().Experiment();
  testbed->canceller_ = std::jthread([self = testbed.get()](const std::stop_token& stop) {
    self->CancelIfInterruptedInVain(stop);
  });
  v1::ExperimentStep step;
  // A private coordinator has only the devices that were asked for.
  step.mutable_begin()->set_device(testbed->private_coordinator_ ? "" : scenario.device);
  step.mutable_begin()->set_force(scenario.force);
  RETURN_IF_ERROR(testbed->Step(step));
  return testbed;
}

Testbed::~Testbed() {
  if (lease_) lease_->Finish();
}

// A stream has no deadline, so a suspended coordinator would otherwise make Ctrl-C do nothing.
void Testbed::CancelIfInterruptedInVain(const std::stop_token& stop) {
  const auto stopped = [&] { return stop.stop_requested(); };
  while (!stopped() && !WaitReadable({signals_.fd()}, 50 * kMillisecond)) {
  }
  if (!WaitUntil(stopped, kInterruptPatienceNs)) lease_->Cancel();
}

absl::Status Testbed::StartPrivateCoordinator() {
  std::fputs("No coordinator is running, so this starts a private one.\n", stderr);
  ASSIGN_OR_RETURN(
      PrivateCoordinator started,
      PrivateCoordinator::Start({"--policy", "timeslice", "--device",
                                 scenario_.device.empty() ? "all" : scenario_.device}));
  private_coordinator_ = std::move(started.helper);
  connection_ = std::move(started.connection);
  return absl::OkStatus();
}

absl::Status Testbed::Step(const v1::ExperimentStep& step) {
  ASSIGN_OR_RETURN(state_, lease_->Step(step));
  return absl::OkStatus();
}

absl::Status Testbed::SetPolicy(const std::string& policy) {
  v1::ExperimentStep step;
  step.set_policy(policy);
  return Step(step);
}

absl::Status Testbed::Store(const v1::Calibration& calibration) {
  if (WaitReadable({signals_.fd()}, 0)) return Failed("interrupted");
  v1::ExperimentStep step;
  *step.mutable_calibration() = calibration;
  return Step(step);
}

absl::StatusOr<WorkerReports> Testbed::Measure(const std::string& policy,
                                               std::span<const Participant> participants,
                                               const Progress& progress) {
  v1::ExperimentStep reset;
  reset.mutable_reset_figures();
  RETURN_IF_ERROR(Step(reset));
  RETURN_IF_ERROR(SetPolicy(policy));

  std::vector<Helper> workers;
  RETURN_IF_ERROR(StartWorkers(participants, !scenario_.bulk_first, workers));
  if (scenario_.bulk_first) RETURN_IF_ERROR(AwaitRunning(workers));
  RETURN_IF_ERROR(StartWorkers(participants, scenario_.bulk_first, workers));
  RETURN_IF_ERROR(AwaitRunning(workers));

  RETURN_IF_ERROR(Step(reset));
  const int64_t end_ns = NowNs() + scenario_.duration_ns;
  for (int64_t left_ns = scenario_.duration_ns; left_ns > 0; left_ns = end_ns - NowNs()) {
    RETURN_IF_ERROR(Pause(std::min(left_ns, 100 * kMillisecond), workers));
    progress.Show(1 - static_cast<double>(left_ns) / static_cast<double>(scenario_.duration_ns));
  }
  ASSIGN_OR_RETURN(WorkerReports figures, Figures());
  // Figures come in intervals, and the last may still be on its way.
  const auto short_of_time = [&](const v1::WorkerReport& worker) {
    return worker.class_() == v1::REALTIME &&
           worker.seconds() * kSecond < static_cast<double>(scenario_.duration_ns);
  };
  while (std::ranges::any_of(figures, short_of_time) && NowNs() < end_ns + kSecond) {
    RETURN_IF_ERROR(Pause(20 * kMillisecond, workers));
    ASSIGN_OR_RETURN(figures, Figures());
  }
  std::ranges::sort(figures, {}, [](const v1::WorkerReport& worker) {
    return std::tuple(worker.class_(), worker.name().size(), worker.name());
  });

  // A worker checks its last result as it ends, and the figures count only if that was right.
  for (const Helper& worker : workers) worker.AskToStop();
  for (Helper& worker : workers) RETURN_IF_ERROR(worker.Finish());
  return figures;
}

absl::Status Testbed::StartWorkers(std::span<const Participant> participants, bool realtime,
                                   std::vector<Helper>& workers) {
  for (const Participant& participant : participants) {
    if (participant.realtime != realtime) continue;
    std::vector<std::string> command = WorkerCommand(participant);
    command.insert(command.end(), {"--address", connection().address().ToString(), "--device",
                                   device().uuid(), "--experiment", state_.token()});
    ASSIGN_OR_RETURN(Helper worker, Helper::Start(std::move(command)));
    workers.push_back(std::move(worker));
  }
  return absl::OkStatus();
}

absl::Status Testbed::AwaitRunning(std::vector<Helper>& workers) {
  for (const int64_t deadline_ns = NowNs() + kStartTimeoutNs; NowNs() < deadline_ns;) {
    ASSIGN_OR_RETURN(const WorkerReports figures, Figures());
    if (std::cmp_equal(std::ranges::count(figures, v1::RUNNING, &v1::WorkerReport::state),
                       workers.size())) {
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(Pause(20 * kMillisecond, workers));
  }
  return Failed("the workers were not all running and warm within {} s; see the coordinator's log",
                kStartTimeoutNs / kSecond);
}

absl::Status Testbed::Pause(int64_t ns, std::vector<Helper>& workers) {
  if (WaitReadable({signals_.fd()}, ns)) return Failed("interrupted");
  for (Helper& worker : workers) {
    if (worker.Running()) continue;
    RETURN_IF_ERROR(worker.Finish());
    return Failed("one of the evaluation's workers was stopped; run it again");
  }
  return absl::OkStatus();
}

absl::StatusOr<WorkerReports> Testbed::Figures() const {
  v1::GetReportRequest request;
  request.set_experiment(state_.token());
  ASSIGN_OR_RETURN(v1::Report report, connection().GetReport(request));
  return std::move(*report.mutable_workers());
}

}  // namespace gpulane
