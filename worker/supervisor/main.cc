// gpuworker: joins a coordinator, and supervises a job process under the grant that it gets.

#include <algorithm>
#include <span>

#include "common/address.h"
#include "common/command_line.h"
#include "common/environment.h"
#include "common/grant_text.h"
#include "common/json.h"
#include "common/log.h"
#include "common/process_id.h"
#include "common/report_text.h"
#include "worker/supervisor/supervisor.h"

namespace gpulane {
namespace {

constexpr const char* kExamples = R"(  gpuworker --class realtime
  gpuworker --class realtime --period 2kHz --deadline 100us --reserve 8sm --duration 10s
  gpuworker --class bulk --workload fma --limit 50% --memory 4G)";

// Long enough for a coordinator that was started in the same breath to take its lock.
constexpr int64_t kCoordinatorPatienceNs = 2 * kSecond;

absl::Status Work(const CommandLine& command_line, WorkerOptions& options) {
  RETURN_IF_ERROR(CompleteWorkerOptions(command_line, options));
  ASSIGN_OR_RETURN(const Address address, Address::Parse(command_line.address()));
  if (options.check_only) return absl::OkStatus();
  RETURN_IF_ERROR(AwaitCoordinator(address, kCoordinatorPatienceNs));

  const StopSignals signals;
  *options.join.mutable_supervisor() =
      ToProto(DescribeProcess(getpid()).value_or(ProcessInfo()).identity);
  ASSIGN_OR_RETURN(const auto link, CoordinatorLink::Join(address, options.join));
  const v1::JoinResponse& welcome = link->welcome();
  const bool host = welcome.device_uuid() == kHostDevice;
  if (!host) {
    welcome.device_uuid().copy(options.job.gpu_uuid.data(), options.job.gpu_uuid.size() - 1);
    if (!Variable("CUDA_VISIBLE_DEVICES").empty() && options.join.request().device().empty()) {
      Warn("CUDA_VISIBLE_DEVICES does not choose a worker's GPU; --device does");
    }
  }
  options.job.device_sms = welcome.device_sms();
  ASSIGN_OR_RETURN(const auto gate,
                   GateKeeper::Open(welcome.gate(), options.job.realtime(), options.grace_ns));
  ASSIGN_OR_RETURN(JobProcess job, JobProcess::Create(options.job, *gate));

  v1::Report summary;
  summary.set_cpu_figures(host);
  *summary.add_workers() = Supervisor(options, *link, job, signals).Run();
  summary.set_policy(link->orders().policy());
  const v1::WorkerReport& worker = summary.workers(0);
  if (options.json) {
    RETURN_IF_ERROR(Print(ToJson(summary)));
  } else if (worker.failure().empty() || worker.seconds() > 0) {
    RETURN_IF_ERROR(Print(ReportText(summary)));
  }
  if (worker.failure().empty()) return absl::OkStatus();
  return Failed("{} failed: {}", worker.name(), worker.failure());
}

}  // namespace
}  // namespace gpulane

int main(int argc, char** argv) {
  gpulane::CommandLine command_line(
      "gpuworker", "Runs a realtime or bulk job on a GPU that gpucoordinator shares out.",
      gpulane::kExamples);
  gpulane::WorkerOptions options;
  gpulane::AddWorkerFlags(command_line, options);
  if (std::ranges::count(std::span(argv, argc), std::string_view("--")) > 0) {
    return command_line.Finish(
        gpulane::Invalid("this version cannot run a command; choose a built-in --workload"));
  }
  if (const auto exit = command_line.Parse(argc, argv)) return *exit;
  return command_line.Finish(gpulane::Work(command_line, options));
}
