#include "worker/supervisor/options.h"

#include <filesystem>
#include <string>
#include <vector>

#include <algorithm>
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/reports/objectives.h"
#include "common/wire/grace.h"
#include "worker/supervisor/requests/scraper.h"
#include "worker/supervisor/visible_gpus.h"
#include "worker/supervisor/workload_options.h"

namespace gpulane {
namespace {

constexpr int64_t kShortestPeriodNs = 10 * kMicrosecond;
constexpr int64_t kLongestPeriodNs = 86400 * kSecond;
constexpr uint64_t kMostAnchorSms = 32;
constexpr const char* kBuiltInGroup =
    "Only for built-in workloads, which run when no program is given";

// The coordinator parses these too, but a slip should not need a coordinator to be found.
template <typename Parser>
auto Spelled(Parser parse) {
  return [parse](const std::string& text) -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(parse(text).status());
    return Trim(text);
  };
}

absl::StatusOr<cpu_set_t> ParseUsableCpus(const std::string& text) {
  ASSIGN_OR_RETURN(const std::vector<int> listed, ParseCpuList(text));
  cpu_set_t usable = {};
  sched_getaffinity(0, sizeof usable, &usable);
  cpu_set_t cpus = {};
  for (const int cpu : listed) {
    if (!CPU_ISSET(cpu, &usable)) {
      return Invalid("CPU {} is not one that this process may use; `taskset -cp $$` lists those",
                     cpu);
    }
    CPU_SET(cpu, &cpus);
  }
  return cpus;
}

void AddShareFlags(const Flags& flags, WorkerOptions& options) {
  v1::Request& request = *options.join.mutable_request();
  flags.AddText("--device", "GPUS",
                "Index, UUID or PCI address; a list; or all (default: one with room)",
                *request.mutable_device());
  flags.Add("--gpus", "N", "Take this many GPUs, those with the most room",
            [&request](const std::string& text) -> absl::Status {
              if (Fold(text) == "all")
                return Invalid("that takes a number; for every GPU, write --device all");
              ASSIGN_OR_RETURN(const uint64_t gpus, ParseCount(text, 1, abi::kMostGpus));
              request.set_gpus(gpus);
              return absl::OkStatus();
            });
  flags.AddParsed("--reserve", "SHARE", "SMs to keep bulk off, as 6% or 8sm (realtime; default 6%)",
                  *request.mutable_reserve(), Spelled(ParseShare));
  flags.AddParsed("--limit", "SHARE", "The most of the GPU that it may use, as 25% or 32sm",
                  *request.mutable_limit(), Spelled(ParseShare));
  flags.AddParsed("--memory", "SIZE",
                  "The most GPU memory that it may use, as 2G; realtime reserves it",
                  *request.mutable_memory(), Spelled(ParseBytes));
  flags.AddParsed("--reserve-memory", "SIZE",
                  "GPU memory to keep free for it; it may use more (realtime)",
                  *request.mutable_reserve_memory(), Spelled(ParseBytes));
  flags.Add("--weight", "N", "Its part of bulk's time, against the others' weights (default 1)",
            [&request](const std::string& text) -> absl::Status {
              ASSIGN_OR_RETURN(const uint64_t weight, ParseCount(text, 1, 100));
              request.set_weight(weight);
              return absl::OkStatus();
            });
  flags.Add("--evict", "never|park|restart",
            "Whether a realtime worker may take its memory (bulk; default never)",
            [&request](const std::string& text) -> absl::Status {
              ASSIGN_OR_RETURN(const size_t mode, ParseChoice(text, {"never", "park", "restart"}));
              request.set_evict(static_cast<v1::EvictMode>(mode));
              return absl::OkStatus();
            });
  flags.Add("--wait-for-room", "[TIME]",
            "If it does not fit, wait in the queue; with TIME, at most that long",
            [&](const std::string& text) -> absl::Status {
              request.set_wait_for_room(true);
              if (text.empty()) return absl::OkStatus();
              ASSIGN_OR_RETURN(const int64_t ns, ParsePositiveTimeNs(text));
              options.wait_until_ns = NowNs() + std::min(ns, INT64_MAX / 2);
              return absl::OkStatus();
            });
  flags.Add("--mps", "on|off", "off runs it outside MPS, where no GPU fault is shared",
            [&request](const std::string& text) -> absl::Status {
              ASSIGN_OR_RETURN(const size_t mode, ParseChoice(text, {"on", "off"}));
              request.set_no_mps(mode == 1);
              return absl::OkStatus();
            });
}

void AddProtectionFlags(const Flags& flags, WorkerOptions& options) {
  v1::Request& request = *options.join.mutable_request();
  flags.Add("--preempt", "auto|on|off", "Interrupt bulk kernels (default auto: where it helps)",
            [&request](const std::string& text) -> absl::Status {
              ASSIGN_OR_RETURN(const size_t mode, ParseChoice(text, {"auto", "on", "off"}));
              request.set_preempt(static_cast<v1::PreemptMode>(mode));
              return absl::OkStatus();
            });
  flags.Add(
      "--bulk-slice", "TIME", "While it preempts, bulk's time slice (default 5us)",
      [&request](const std::string& text) -> absl::Status {
        ASSIGN_OR_RETURN(const int64_t ns, ParsePositiveTimeNs(text));
        if (ns < abi::kShortSliceUs * kMicrosecond || ns > abi::kLongestBulkSliceUs * kMicrosecond)
          return Invalid("it must be from 5us to 2ms");
        request.set_bulk_slice_us(ns / kMicrosecond);
        return absl::OkStatus();
      });
  flags.Add("--gate", "auto|on|off", "Pause bulk for each job (default auto: where it helps)",
            [&request](const std::string& text) -> absl::Status {
              ASSIGN_OR_RETURN(const size_t mode, ParseChoice(text, {"auto", "on", "off"}));
              request.set_gate(static_cast<v1::GateMode>(mode));
              return absl::OkStatus();
            });
  flags.AddParsed("--notice", "auto|on|off",
                  "Pause it before a job is due (default auto: with a --period)", options.notice,
                  ChoiceParser({"auto", "on", "off"}));
  flags.Add("--rank", "N", "Among realtime workers, 1 (default) goes first, then 2, ...",
            [&request](const std::string& text) -> absl::Status {
              ASSIGN_OR_RETURN(const uint64_t rank, ParseCount(text, 1, 99));
              request.set_rank(rank);
              return absl::OkStatus();
            });
  flags.AddParsed("--anchor", "N", "Speed up a command's graphs under MPS with N idle warps; try 8",
                  options.anchor_sms, CountParser(0, kMostAnchorSms));
}

void AddObjectiveFlags(const Flags& flags, WorkerOptions& options) {
  flags.Add("--slo", "BOUND", "A latency to hold, as 'p99<25ms' or 'METRIC:p99<200ms'; repeatable",
            [&options](const std::string& text) {
              if (std::ranges::count(options.objectives, Trim(text)) == 0)
                options.objectives.push_back(Trim(text));
              return absl::OkStatus();
            });
  flags.AddParsed("--latency-from", "URL", "Read request latency from the server's Prometheus page",
                  options.latency_url, ParseMetricsUrl);
  flags.AddParsed(
      "--latency-metric", "NAME", "The histogram to read at --latency-from, if there are several",
      options.latency_metric,
      [](const std::string& text) -> absl::StatusOr<std::string> { return Trim(text); });
}

// Once the deadline is known.
absl::Status CompleteObjectives(const Flags& flags, WorkerOptions& options) {
  RETURN_IF_ERROR(
      RefuseUnless(!options.latency_url.empty(), flags, {"--latency-metric"}, "--latency-from"));
  if (options.objectives.size() > kMostObjectives)
    return Invalid("give --slo at most {} times", kMostObjectives);
  for (const std::string& text : options.objectives) {
    const absl::StatusOr<v1::Objective> objective = ParseObjective(text, options.deadline_ns);
    if (!objective.ok()) return Prefixed("--slo", objective.status());
    if (!objective->metric().empty() && options.latency_url.empty())
      return Invalid("--slo '{}' names a histogram, and so needs --latency-from",
                     objective->text());
    *options.join.mutable_job()->add_objectives() = *objective;
  }
  return absl::OkStatus();
}

void AddArrivalFlags(const Flags& flags, WorkerOptions& options) {
  ScheduleSpec& schedule = options.job.schedule;
  flags.AddParsed("--period", "TIME", "Mean time between jobs, as 500us or 2kHz (default 1ms)",
                  schedule.period_ns, ParsePeriodNs);
  flags.AddParsed("--arrivals", "KIND", "periodic (default), jittered or poisson",
                  schedule.arrivals, ChoiceParser({"periodic", "jittered", "poisson"}));
  flags.AddParsed("--jitter", "PERCENT", "How far a jittered gap may vary (default 50%)",
                  schedule.jitter, ParseFraction);
  flags.AddParsed("--seed", "N", "Seed of the random gaps (default 1)", schedule.seed,
                  CountParser(0, UINT64_MAX));
  flags.AddParsed("--active", "TIME", "With --quiet: jobs come for this long,", schedule.active_ns,
                  ParsePositiveTimeNs);
  flags.AddParsed("--quiet", "TIME", "then none for this long, and so on", schedule.quiet_ns,
                  ParsePositiveTimeNs);
  flags.AddParsed("--deadline", "TIME", "A job with more latency is a miss (default: the period)",
                  options.deadline_ns, ParsePositiveTimeNs);
}

void AddRunFlags(const Flags& flags, WorkerOptions& options) {
  ScheduleSpec& schedule = options.job.schedule;
  flags.AddParsed("--warmup", "TIME",
                  "Run this long before jobs count (default 500ms; a command: 0)",
                  schedule.warmup_ns, ParseTimeNs);
  flags.AddParsed("--duration", "TIME", "End this long after warm-up", schedule.duration_ns,
                  ParsePositiveTimeNs);
  flags.AddParsed("--jobs", "N", "End when this many have been due after warm-up", schedule.jobs,
                  CountParser(1, uint64_t{1} << 60));
  flags.AddParsed("--queue", "N",
                  "Most jobs in flight (default 64, then it drops; bulk: 2 a stream)",
                  schedule.queue, CountParser(1, 256));
  flags.AddParsed("--grace", "TIME", "Kill a job that takes longer than this to stop (default 10s)",
                  options.grace_ns, ParsePositiveTimeNs);
  flags.AddParsed("--cpus", "LIST", "Pin the job's threads, as 2 or 4-7",
                  options.job.placement.cpus, ParseUsableCpus);
  flags.AddParsed("--sched", "CLASS", "normal (default), or fifo, which also locks memory",
                  options.job.placement.scheduling, ChoiceParser({"normal", "fifo"}));
  flags.AddParsed("--format", "table|json", "Of the summary (default table)", options.json,
                  ChoiceParser({"table", "json"}));
  flags.AddSwitch("--require-protection", "Refuse to run unless the policy is in force for it",
                  options.require_protection);
  flags.AddSwitch("--no-preload",
                  "Run the command with MPS's limits only: no pool, gate or figures",
                  options.no_preload);
  flags.AddSwitch("--restart", "Start the command again when it fails, or loses the GPU",
                  options.restart);
  flags.AddSwitch("--verbose", "Print the whole report as the summary", options.verbose);
  flags.AddSwitch("--check", "Check the options and exit", options.check_only);
}

absl::Status CompleteRealtime(const Flags& flags, WorkerOptions& options) {
  ScheduleSpec& schedule = options.job.schedule;
  if (!flags.Given("--arrivals")) {
    schedule.arrivals = flags.Given("--jitter") ? Arrivals::kJittered : Arrivals::kPeriodic;
  }
  if (!flags.Given("--period")) schedule.period_ns = kMillisecond;
  if (!flags.Given("--queue")) schedule.queue = 64;
  if (!flags.Given("--deadline")) options.deadline_ns = schedule.period_ns;
  if (schedule.period_ns < kShortestPeriodNs || schedule.period_ns > kLongestPeriodNs) {
    return Invalid("--period must be from 10us (100kHz) to 24h");
  }
  if (flags.Given("--active") != flags.Given("--quiet"))
    return Invalid("--active and --quiet go together; give both, or neither");
  // Random arrivals stand for requests that nobody can foresee, unless the user says otherwise.
  options.join.mutable_job()->set_due_times_known(options.notice == WorkerOptions::Switch::kAuto
                                                      ? schedule.arrivals == Arrivals::kPeriodic
                                                      : options.notice ==
                                                            WorkerOptions::Switch::kOn);
  options.join.mutable_job()->set_period_ns(schedule.period_ns);
  options.join.mutable_job()->set_deadline_ns(options.deadline_ns);
  return RefuseUnless(schedule.arrivals == Arrivals::kJittered, flags, {"--jitter"},
                      "--arrivals jittered");
}

absl::Status CheckYielding(const Flags& flags, const WorkerOptions& options) {
  RETURN_IF_ERROR(
      RefuseUnless(!options.realtime(), flags, {"--weight", "--evict"}, "--class bulk"));
  RETURN_IF_ERROR(
      RefuseUnless(!options.no_preload, flags, {"--weight"}, "a worker without --no-preload"));
  const v1::Request& request = options.join.request();
  if (request.evict() != v1::EVICT_PARK) return absl::OkStatus();
  if (flags.Given("--mps") && !request.no_mps())
    return Invalid("--evict park runs outside MPS; leave out --mps on, or use --evict restart");
  if (options.command.empty() || options.no_preload)
    return Invalid(
        "--evict park applies only to a program without --no-preload; use --evict restart");
  return absl::OkStatus();
}

// "python train.py". Other arguments stay out of reports, since they may be secrets.
std::string WorkloadName(const std::vector<std::string>& command) {
  std::string name = std::filesystem::path(command[0]).filename();
  if (command.size() > 1 && (command[1].ends_with(".py") || command[1].ends_with(".sh")) &&
      !command[1].starts_with('-')) {
    name += " " + std::filesystem::path(command[1]).filename().string();
  }
  while (Printable(name).size() > 64) name.pop_back();
  return Printable(name);
}

absl::Status CompleteCommand(const Flags& flags, WorkerOptions& options) {
  RETURN_IF_ERROR(RefuseUnless(
      false, flags,
      {"--workload",    "--blocks",   "--threads", "--iterations", "--matrix", "--bytes",
       "--copy-in",     "--copy-out", "--slice",   "--samples",    "--chunks", "--copy",
       "--host-memory", "--launch",   "--wait",    "--arrivals",   "--jitter", "--seed",
       "--jobs",        "--queue",    "--sched",   "--active",     "--quiet"},
      "a built-in workload, not a command"));
  RETURN_IF_ERROR(
      RefuseUnless(!options.no_preload, flags, {"--anchor"}, "a command without --no-preload"));
  const int64_t period_ns = options.job.schedule.period_ns;
  if (flags.Given("--period") && (period_ns < kShortestPeriodNs || period_ns > kLongestPeriodNs)) {
    return Invalid("--period must be from 10us (100kHz) to 24h");
  }
  if (!flags.Given("--deadline")) options.deadline_ns = period_ns;
  options.join.set_workload(WorkloadName(options.command));
  v1::JobProfile& job = *options.join.mutable_job();
  job.set_command(true);
  job.set_streams(options.job.streams);
#ifdef GPULANE_HAS_CUDA
  job.set_preload(!options.no_preload);
#endif
  // Anything is possible: it may fill the GPU, and copy any amount.
  job.set_warps(UINT32_MAX);
  job.set_copy_bytes(UINT32_MAX);
  job.set_period_ns(period_ns);
  job.set_deadline_ns(options.deadline_ns);
  job.set_due_times_known(options.notice == WorkerOptions::Switch::kOn ||
                          (options.notice == WorkerOptions::Switch::kAuto && period_ns > 0));
  return absl::OkStatus();
}

}  // namespace

void AddWorkerFlags(const Flags& flags, WorkerOptions& options) {
  flags.Add("--class", "realtime|bulk", "Whether its work is urgent, or can wait (required)",
            [&options](const std::string& text) -> absl::Status {
              ASSIGN_OR_RETURN(const size_t choice, ParseChoice(text, {"realtime", "bulk"}));
              options.join.set_class_(choice == 0 ? v1::REALTIME : v1::BULK);
              return absl::OkStatus();
            });
  flags.AddText("--name", "NAME", "Its name in reports (default: realtime-1, bulk-1, ...)",
                *options.join.mutable_name());
  flags.Group("").AddText("--experiment", "TOKEN", "", *options.join.mutable_experiment());
  AddShareFlags(flags.Group("Share of the GPU"), options);
  AddObjectiveFlags(flags.Group("Protection (realtime)"), options);
  AddProtectionFlags(flags.Group("Protection (realtime)"), options);
  AddRunFlags(flags.Group("Running"), options);
  AddWorkloadFlags(flags.Group(kBuiltInGroup), options.job);
  AddArrivalFlags(flags.Group(kBuiltInGroup), options);
  flags.Regroup({"--device", "--memory", "--limit", "--slo", "--latency-from"}, "Options");
  flags.Regroup({"--period", "--deadline"}, "Protection (realtime)");
  flags.Regroup({"--streams"}, "Running");
  flags.Regroup({"--jobs", "--queue", "--sched"}, kBuiltInGroup);
}

absl::Status CompleteWorkerOptions(const Flags& flags, WorkerOptions& options) {
  if (!flags.Given("--class")) return Invalid("say which class: --class realtime or --class bulk");
  const bool realtime = options.realtime();
  WorkloadSpec& workload = options.job.workload;
  if (!flags.Given("--workload") && !realtime) workload.kind = WorkloadKind::kGemm;
  RETURN_IF_ERROR(CheckGrace(options.grace_ns));
  options.join.set_grace_ms(options.grace_ns / kMillisecond);
  options.join.set_workload(kWorkloadNames.at(static_cast<size_t>(workload.kind)));

  RETURN_IF_ERROR(RefuseUnless(
      realtime, flags,
      {"--reserve",       "--period",     "--arrivals", "--jitter",       "--seed",
       "--deadline",      "--gate",       "--notice",   "--rank",         "--copy-in",
       "--copy-out",      "--wait",       "--active",   "--quiet",        "--anchor",
       "--preempt",       "--bulk-slice", "--slo",      "--latency-from", "--latency-metric",
       "--reserve-memory"},
      "--class realtime"));
  RETURN_IF_ERROR(CheckYielding(flags, options));
  v1::Request& request = *options.join.mutable_request();
  request.set_share_given(flags.Given("--reserve") || flags.Given("--limit"));
  if (request.preempt() == v1::PREEMPT_ON &&
      (options.no_preload || options.job.launch == JobSpec::Launch::kResident)) {
    return Invalid("--preempt on does not go with {}; leave one of them out",
                   options.no_preload ? "--no-preload" : "--launch resident");
  }
  if (AsksForSeveral(request) && flags.Given("--mps") && !request.no_mps())
    return Invalid("a worker with several GPUs runs outside MPS; leave out --mps on");
  if (!options.command.empty()) {
    RETURN_IF_ERROR(CompleteCommand(flags, options));
    return CompleteObjectives(flags, options);
  }
  RETURN_IF_ERROR(RefuseUnless(false, flags,
                               {"--no-preload", "--restart", "--anchor", "--latency-from"},
                               "a command, given after --"));
  if (AsksForSeveral(request))
    return Invalid(
        "a built-in workload runs on one GPU; start a worker for each, or name a program after --");
  if (!flags.Given("--warmup")) options.job.schedule.warmup_ns = 500 * kMillisecond;
  RETURN_IF_ERROR(CompleteWorkload(flags, options));
  if (realtime) {
    RETURN_IF_ERROR(CompleteRealtime(flags, options));
    return CompleteObjectives(flags, options);
  }
  if (!flags.Given("--queue")) options.job.schedule.queue = 2 * options.job.streams;
  if (options.job.schedule.queue < options.job.streams)
    return Invalid("that --queue would leave streams idle; make it at least {}",
                   options.job.streams);
  return absl::OkStatus();
}

}  // namespace gpulane
