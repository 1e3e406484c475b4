#include "client/experiment/evaluate.h"

#include "client/commands/command.h"
#include "common/text.h"
#include "common/units.h"

namespace gpulane {
namespace {

constexpr const char* kExamples = R"(  gpuctl evaluate
  gpuctl evaluate --bulk fma --bulk fma --policies timeslice,reserve --repeats 3
  gpuctl evaluate --realtime "wide --period 10ms --reserve 20%" --duration 20s
  gpuctl evaluate --device host      # no GPU needed)";

// Jittered, so that arrivals do not fall into step with bulk kernels.
constexpr const char* kDefaultRealtime = "small --period 2ms --arrivals jittered";
constexpr const char* kDefaultBulk = "gemm";
// Workers report ten times a second.
constexpr int64_t kShortestDurationNs = 200 * kMillisecond;

Flags::Reader AppendTo(std::vector<std::string>& list) {
  return [&list](const std::string& text) {
    list.push_back(Printable(text));
    return absl::OkStatus();
  };
}

absl::Status Run(Scenario scenario, const Invocation& invocation) {
  if (scenario.duration_ns < kShortestDurationNs)
    return Invalid("--duration must be 200ms or more");
  if (scenario.realtime.empty()) scenario.realtime = {kDefaultRealtime};
  if (scenario.bulk.empty()) scenario.bulk = {kDefaultBulk};
  return invocation.Show(Evaluate(invocation.address, scenario));
}

}  // namespace

void AddEvaluate(const Flags& gpuctl, std::vector<Command>& commands) {
  const Flags flags = gpuctl.Command(
      "evaluate", "Measure the same load under each policy, and pick one", kExamples);
  const auto scenario = std::make_shared<Scenario>();
  flags.Add(
      "--realtime", "WORKER",
      fmt::format("A workload, then gpuworker options; repeat for more workers\n(default \"{}\")",
                  kDefaultRealtime),
      AppendTo(scenario->realtime));
  flags.Add("--bulk", "WORKER", fmt::format("The same, for bulk (default \"{}\")", kDefaultBulk),
            AppendTo(scenario->bulk));
  flags.Add("--policies", "A,B", "The policies to compare (default: all)",
            [scenario](const std::string& text) {
              std::ranges::move(Split(text, ","), std::back_inserter(scenario->policies));
              return scenario->policies.empty() ? Invalid("name at least one") : absl::OkStatus();
            });
  flags.AddParsed("--duration", "TIME", "Measured time of each run (default 5s)",
                  scenario->duration_ns, ParsePositiveTimeNs);
  flags.AddParsed("--repeats", "N", "Run everything N times, and show the medians",
                  scenario->repeats,
                  [](const std::string& text) { return ParseCount(text, 1, 99); });
  flags.AddText("--device", "GPU|host", "Where to measure (default: the first idle GPU)",
                scenario->device);
  flags.AddSwitch("--bulk-first", "Start realtime only once bulk is running", scenario->bulk_first);
  flags.AddSwitch("--force", "Go ahead although other programs are using the GPU", scenario->force);
  commands.push_back(
      {flags, [scenario](const Invocation& invocation) { return Run(*scenario, invocation); },
       /*local=*/true});
}

}  // namespace gpulane
