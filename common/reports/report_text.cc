#include "common/reports/report_text.h"

#include <absl/strings/ascii.h>
#include <fmt/core.h>

#include <algorithm>

#include "common/base/table.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace gpulane {
namespace {

constexpr Table::Align kRight = Table::Align::kRight;

std::string Lowered(std::string name) {
  std::ranges::replace(name, '_', ' ');
  absl::AsciiStrToLower(&name);
  return name;
}

// Every worker, then each class that has more than one.
std::vector<const v1::WorkerReport*> Rows(const v1::Report& report) {
  std::vector<const v1::WorkerReport*> rows;
  for (const v1::WorkerReport& worker : report.workers()) rows.push_back(&worker);
  for (const v1::WorkerReport& merged : report.classes()) {
    if (std::ranges::count(report.workers(), merged.class_(), &v1::WorkerReport::class_) > 1) {
      rows.push_back(&merged);
    }
  }
  return rows;
}

// The part of a bulk worker's time for which its gate was closed.
std::string GatedCell(const v1::WorkerReport& row) {
  if (row.class_() != v1::BULK || row.device().empty() || row.seconds() == 0) return "-";
  return fmt::format("{:.1f}%", std::min(100.0, 100 * row.gated_seconds() / row.seconds()));
}

std::string SlowestText(const v1::Report& report) {
  if (std::ranges::all_of(report.workers(), [](auto& worker) { return worker.slowest().empty(); }))
    return "";
  return "\n" + SlowestTable(report).ToText();
}

std::vector<std::string> RemarksOn(const v1::WorkerReport& worker) {
  std::vector<std::string> remarks;
  const auto remark = [&](bool applies, const std::string& words) {
    if (applies) remarks.push_back(words);
  };
  const bool bursts = worker.unit() == v1::BURST;
  const bool any_work = worker.launches() + worker.jobs() > 0;
  remark(worker.launches() > 0,
         fmt::format("{} {}, {:.1f} a second", WithCommas(worker.launches()),
                     worker.launches() == 1 ? "launch" : "launches", worker.launches_per_second()));
  remark(bursts && !any_work,
         "no GPU work has been seen; that takes the preload library, or marked jobs");
  remark(bursts && any_work,
         "its jobs are bursts, each from a launch on an idle process until it is idle again");
  remark(worker.clock_error_us() > 0, fmt::format("GPU times are within {} of the host clock",
                                                  FormatTime(worker.clock_error_us() * 1e3)));
  const bool timed = worker.class_() == v1::REALTIME && worker.latency().has_p50_us();
  const double median_us = worker.latency().p50_us();
  remark(timed && worker.launch_floor_us() > 0,
         fmt::format("its median latency is {}, and an empty job's here is {}",
                     TimeCell(true, median_us), TimeCell(true, worker.launch_floor_us())));
  remark(timed && worker.submit_us() > 0,
         "submitting a job takes the host " + TimeCell(true, worker.submit_us()) +
             (worker.cpu_cores() > 0
                  ? fmt::format(", and in all it uses {:.0f}% of a core", 100 * worker.cpu_cores())
                  : ""));
  remark(worker.cpu_reference_us() > 0 && worker.run_time().has_p50_us(),
         fmt::format("a job runs for {} on the GPU, and takes one CPU thread {}",
                     TimeCell(true, worker.run_time().p50_us()),
                     TimeCell(true, worker.cpu_reference_us())));
  remark(worker.concurrent_kernels() > 0,
         fmt::format("on average {:.1f} of its kernels ran at once, and kernels ran during {:.0f}% "
                     "of its copying",
                     worker.concurrent_kernels(), 100 * worker.copy_overlap()));
  remark(worker.stalled_seconds() > 0,
         fmt::format("STALLED: none of its jobs in flight has finished for {:.0f} s",
                     worker.stalled_seconds()));
  remark(worker.unfinished() > 0, Counted(worker.unfinished(), "job") + " never finished");
  remark(worker.expired_holds() > 0, Counted(worker.expired_holds(), "hold") +
                                         " on its gate outlasted the lease, and ended early");
  remark(worker.lost_records() > 0,
         "the figures lack " + Counted(worker.lost_records(), "job") + ", whose records were lost");
  for (const std::string& cause : worker.not_in_force())
    remark(true, fmt::format("the policy was not always in force ({})", cause));
  remark(!worker.delay_cause().empty(), worker.delay_cause());
  remark(worker.restarts() > 0,
         Counted(worker.restarts(), "restart") + " after a failure; see `gpuctl events`");
  remark(!worker.failure().empty(), "failed: " + worker.failure());
  return remarks;
}

}  // namespace

std::string Word(v1::WorkerClass worker_class) {
  return Lowered(v1::WorkerClass_Name(worker_class));
}

std::string Word(v1::WorkerState state) {
  return state == v1::WORKER_STATE_UNSPECIFIED ? "" : Lowered(v1::WorkerState_Name(state));
}

std::string TimeCell(bool present, double us) { return present ? FormatTime(us * 1e3) : "-"; }

Table CountsTable(const v1::Report& report) {
  Table table({{"WORKER"},
               {"CLASS"},
               {"WORKLOAD"},
               {"STATE"},
               {"JOBS", kRight},
               {"JOBS/S", kRight},
               {"DROPPED", kRight},
               {"MISSED", kRight},
               {"STREAK", kRight},
               {"GATED", kRight}});
  for (const v1::WorkerReport* row : Rows(report)) {
    const bool deadlines = row->class_() == v1::REALTIME;
    table.AddRow({row->name(), Word(row->class_()), row->workload(),
                  row->failure().empty() ? Word(row->state()) : "failed", WithCommas(row->jobs()),
                  fmt::format("{:.1f}", row->jobs_per_second()), WithCommas(row->dropped()),
                  deadlines ? WithCommas(row->deadline_misses()) : "-",
                  deadlines ? WithCommas(row->longest_miss_streak()) : "-", GatedCell(*row)});
  }
  return table;
}

Table TimesTable(const v1::Report& report) {
  Table table({{"WORKER"},
               {"TIME"},
               {"COUNT", kRight},
               {"P50", kRight},
               {"P99", kRight},
               {"P99.9", kRight},
               {"MAX", kRight}});
  const auto add = [&](const std::string& name, const std::string& label,
                       const v1::Distribution& times) {
    table.AddRow({name, label, WithCommas(times.count()),
                  TimeCell(times.has_p50_us(), times.p50_us()),
                  TimeCell(times.has_p99_us(), times.p99_us()),
                  TimeCell(times.has_p999_us(), times.p999_us()),
                  TimeCell(times.has_max_us(), times.max_us())});
  };
  for (const v1::WorkerReport* row : Rows(report)) {
    const std::string unit = row->unit() == v1::BURST ? "burst " : "";
    add(row->name(), unit + "queueing delay", row->queue_delay());
    add("", unit + "run time", row->run_time());
    add("", unit + "latency", row->latency());
    for (int i = 0; i < row->streams_size(); ++i) {
      add("", fmt::format("stream {} delay", i + 1), row->streams(i).queue_delay());
      add("", fmt::format("stream {} latency", i + 1), row->streams(i).latency());
    }
  }
  return table;
}

Table SlowestTable(const v1::Report& report, const char* heading) {
  Table table({{heading},
               {"SLOWEST", kRight},
               {"HOST LATE", kRight},
               {"WAITING", kRight},
               {"RUNNING", kRight},
               {"OBSERVING", kRight},
               {"WHY"}});
  for (const v1::WorkerReport& worker : report.workers()) {
    for (const v1::SlowJob& job : worker.slowest()) {
      table.AddRow({&job == &worker.slowest(0) ? worker.name() : "",
                    TimeCell(true, job.latency_us()), TimeCell(true, job.host_late_us()),
                    TimeCell(true, job.waiting_us()), TimeCell(true, job.running_us()),
                    TimeCell(true, job.observing_us()), WhySlow(job)});
    }
  }
  return table;
}

std::string WhySlow(const v1::SlowJob& job) {
  if (job.cause() == v1::SlowJob::HOST_LATE) return "the host submitted it late";
  if (job.cause() == v1::SlowJob::OBSERVING) return "the host noticed its end late";
  const bool waited = job.cause() == v1::SlowJob::WAITING;
  if (job.on_device().empty()) return waited ? "it waited to start" : "its own run time";
  return fmt::format("it {} {}{}", waited ? "waited behind" : "ran beside", job.on_device(),
                     job.on_device_job_us() > 0
                         ? fmt::format(" ({} at a time)", TimeCell(true, job.on_device_job_us()))
                         : "");
}

std::vector<std::string> Remarks(const v1::Report& report) {
  std::vector<std::string> lines;
  if (report.more())
    lines.emplace_back("Workers that ended earlier are left out; see --since and --worker.");
  if (std::ranges::any_of(report.workers(), [](auto& w) { return !w.latency().has_p999_us(); }))
    lines.emplace_back("A dash means too few jobs: p99 needs 100, and p99.9 needs 1,000.");
  for (const v1::WorkerReport& worker : report.workers()) {
    for (const std::string& remark : RemarksOn(worker))
      lines.push_back(Printable(fmt::format("{}: {}.", worker.name(), remark)));
  }
  return lines;
}

std::string ReportText(const v1::Report& report) {
  const std::string notice = report.cpu_figures() ? fmt::format("{}\n", kCpuFiguresNotice) : "";
  if (report.workers().empty()) {
    return notice +
           "No worker has run in this time. Start one with `gpuworker --class realtime`.\n";
  }
  const std::vector<std::string> remarks = Remarks(report);
  return fmt::format("{}{}\n{}{}{}", notice, CountsTable(report).ToText(),
                     TimesTable(report).ToText(), SlowestText(report),
                     remarks.empty() ? "" : "\n" + Join(remarks, "\n") + "\n");
}

}  // namespace gpulane
