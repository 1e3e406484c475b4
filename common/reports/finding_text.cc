// The sentence for each kind of finding.

#include <fmt/format.h>

#include <map>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/reports/finding.h"
#include "common/reports/grant_text.h"

namespace gpulane {
namespace {

const std::map<Finding::Kind, const char*> kFindingSentences = {
    {Finding::POOL_UNAVAILABLE, "{causes}, so percentages stand in for the pool, as under reserve"},
    {Finding::LIMITS_OVERLAP,
     "{who} shares {sms} with {other}: their limits did not fit side by side"},
    {Finding::RESIDENT_WITHOUT_MPS,
     "{who} is resident without MPS, so it takes its time slices even when idle"},
    {Finding::RESIDENT_AMONG_BULK,
     "{who} is resident on SMs that bulk uses, and keeps out a block that needs a whole one; it "
     "has its own under pool or protect, with no --limit"},
    {Finding::BULK_OUTSIDE_MPS,
     "{who} has no SMs kept free, since bulk work outside MPS takes turns on the whole GPU"},
    {Finding::SEVERAL_GPUS_SLOW_SMALL_JOBS,
     "{who} has several GPUs, and so runs outside MPS. No SMs can then be kept free there, so even "
     "a small realtime job waits for a switch, of about {time}"},
    {Finding::RESERVATION_LENT,
     "{who} relies on the gate, so bulk may use the SMs that it has reserved"},
    {Finding::GATE_ALONE,
     "{who} relies on the gate alone: its {sms} cannot be kept free, as {causes} for life. Start "
     "bulk commands after it, or raise --headroom"},
    {Finding::PRIORITY_ALONE,
     "{who} has priority alone: its {sms} cannot be kept free, as {causes} for life. Start bulk "
     "commands after it, or raise --headroom"},
    {Finding::ONE_CPU, "one CPU cannot be partitioned, so bulk shares it with realtime"},
    {Finding::POLICY_IGNORES_RESERVATIONS, "the {detail} policy does not keep reservations free"},
    {Finding::POLICY_IGNORES_GATE, "the {detail} policy has no gate, so --gate on does nothing"},
    {Finding::POLICY_IGNORES_LIMITS,
     "the {detail} policy cannot enforce a realtime worker's --limit, nor a built-in worker's "
     "--memory"},
    {Finding::NO_DEADLINE,
     "{who} has no --deadline for auto to steer by, so it is treated as under protect"},
    {Finding::LIMITS_OUTSIDE_MPS,
     "{who} is outside MPS, where its --limit or --memory cannot be enforced"},
    {Finding::GATE_FORCED, "{who} may leave bulk only its minimum share: {causes}"},
    {Finding::GATE_GIVEN_UP, "{who} does not use the gate: {causes}"},
    {Finding::BULK_HAS_SEVERAL_CONTEXTS,
     "{who} relies on the gate, since {other} has several contexts, which short time slices would "
     "stall; run that inside MPS"},
    {Finding::BULK_TAKES_NO_SLICE,
     "{who} relies on the gate, since {other} cannot be given a short time slice or a turn; run "
     "that inside MPS"},
    {Finding::PREEMPTION_REFUSED,
     "{who} does not preempt, in spite of --preempt on; `gpuctl status` says why"},
    {Finding::RESERVATION_UNUSED, "{who} preempts, and so has no SMs kept free for it"},
    {Finding::FASTER_IF_STARTED_FIRST,
     "{who} would be faster on reserved SMs; start it before the other workers, which then stay in "
     "MPS"},
    {Finding::FASTER_WITH_HEADROOM,
     "{who} would be faster on reserved SMs; start it before bulk, or give gpucoordinator a "
     "--headroom"},
    {Finding::REALTIME_TAKES_TURNS,
     "{who} takes turns with other realtime contexts, and waits for each busy one for up to 2.5 "
     "ms"},
    {Finding::BULK_GETS_RELIEF,
     "{who} is busy nearly all the time, so bulk has longer turns now and then; --bulk-min-share "
     "sets how many"},
    {Finding::WAITS_FOR_PREEMPTING,
     "{who} waits for each job of {other}, which preempts, for up to 2.5 ms at a time"},
    {Finding::DELAYS_WORKER_IN_MPS,
     "{who} makes {other} wait for each of its jobs, for up to 2.5 ms at a time"},
    {Finding::EVALUATION_RUNNING, "`gpuctl evaluate` is using it"},
    {Finding::NVML_SILENT, "NVML does not answer, so foreign processes go unnoticed"},
    {Finding::SUPERVISOR_ENDED,
     "{who}'s gpuworker has ended, so it keeps its share and reports nothing"},
    {Finding::NEITHER_RESERVATION_NOR_GATE, "{who} has neither its reservation nor the gate"},
    {Finding::CANNOT_PREEMPT, "{who} cannot preempt here, so the gate stands in"},
    {Finding::BULK_UNGATED, "{who} does not wait at the gate, as it has {no_preload}"},
    {Finding::BULK_MEMORY_UNGUARDED,
     "{who} can take memory that is reserved, as it has --no-preload; start it again, or give it a "
     "--memory"},
    {Finding::EARLIER_POLICY,
     "{who} keeps the settings of an earlier policy until it is restarted"},
    {Finding::SUPERVISOR_SILENT,
     "{who} is untended, as its gpuworker (pid {count}) does not answer"},
    {Finding::TAKING_UP_GRANT, "{who} is taking up its grant"},
    {Finding::TOO_MANY_CPUS, "{who} runs on {count} CPUs, not {limit}"},
    {Finding::NOT_IN_MPS, "{who} is not attached to our MPS server"},
    {Finding::WRONGLY_IN_MPS, "{who} is attached to an MPS server"},
    {Finding::WRONG_SMS, "{who} has {count} SMs, not the {limit} granted"},
    {Finding::NO_PRELOAD,
     "{who} is not under the preload library; it must keep LD_PRELOAD and the GPULANE_ variables"},
    {Finding::TOO_MANY_PROCESSES, "{who} is beyond the {limit} that a worker can follow"},
    {Finding::PROCESS_PROBLEM, "{who} {detail}"},
    {Finding::ON_ANOTHER_GPU,
     "{who} is on {detail}, which is not its worker's; it must keep LD_PRELOAD and the CUDA_ and "
     "GPULANE_ variables"},
    {Finding::SHARED_MEMORY_AWAITED, "{who} has yet to hand its shared memory to this coordinator"},
    {Finding::MPS_DEGRADED, "MPS is degraded"},
    {Finding::SERVER_SLICE_LAGS, "the MPS server has not taken its time slice"},
    {Finding::FOREIGN_MPS_CLIENT, "{who} is an MPS client that no worker owns"},
    {Finding::FOREIGN_PROCESS, "{who}, which gpulane does not manage, is on the GPU"},
    {Finding::UNSEEN_FOREIGN_PROCESS,
     "a process that gpulane does not manage is on the GPU (see nvidia-smi)"},
    {Finding::POLICY_DOES_NOT_PROTECT, "the {detail} policy keeps no SMs free and has no gate"},
    {Finding::NO_PROTECTION, "it has no SMs kept free, no gate and no preemption"},
    {Finding::NO_GREEN_CONTEXTS, "this driver makes no green contexts"},
    {Finding::PERCENTAGE_FOR_LIFE, "{who} has a percentage for life"},
    {Finding::RUNS_WITHOUT_PRELOAD, "{who} runs without the preload library"},
    {Finding::POOL_TOO_SMALL, "a pool here has at least {count} SMs"},
    {Finding::HOLDS_SMS, "{who} has {sms}"},
    {Finding::COMMANDS_HOLD_SMS, "{limit} commands have {sms}"},
    {Finding::ALWAYS_BUSY,
     "it is busy most of the time (the gate serves up to {limit}%), so it relies on priority and "
     "its reservation; --reserve widens that"},
    {Finding::KERNEL_FILLS_PERIOD,
     "a bulk kernel and its own job ({time}) would fill its {period} period; shorten bulk work, "
     "with --slice or a smaller job"},
    {Finding::COPY_FILLS_PERIOD,
     "a bulk copy and its own job ({time}) would fill its {period} period; shorten bulk work, with "
     "--slice or a smaller job"},
};

// "train", "train's process 7", "process 7 (python)".
std::string WhoText(const Finding& finding) {
  if (finding.pid() == 0) return finding.worker();
  if (!finding.worker().empty())
    return fmt::format("{}'s process {}", finding.worker(), finding.pid());
  const bool named = finding.kind() != Finding::PROCESS_PROBLEM && !finding.detail().empty();
  return fmt::format("process {}{}", finding.pid(), named ? " (" + finding.detail() + ")" : "");
}

// A build without CUDA has no such library whatever the flags, and runs only on the host device.
const char* NoPreloadText(bool on_host) { return on_host ? "no preload library" : "--no-preload"; }

}  // namespace

std::string FindingText(const Finding& finding) {
  const auto sentence = kFindingSentences.find(finding.kind());
  if (sentence == kFindingSentences.end()) return "";
  return fmt::format(fmt::runtime(sentence->second), fmt::arg("who", WhoText(finding)),
                     fmt::arg("other", finding.other_worker()),
                     fmt::arg("detail", finding.detail()), fmt::arg("count", finding.count()),
                     fmt::arg("limit", finding.limit()),
                     fmt::arg("sms", SmsText(finding.count(), finding.on_host())),
                     fmt::arg("time", FormatTime(static_cast<double>(finding.time_ns()))),
                     fmt::arg("period", FormatTime(static_cast<double>(finding.period_ns()))),
                     fmt::arg("no_preload", NoPreloadText(finding.on_host())),
                     fmt::arg("causes", Listed(FindingTexts(finding.causes()))));
}

}  // namespace gpulane
