#include "client/render/evaluation.h"

#include <algorithm>
#include <optional>
#include <set>

#include "client/analysis/verdict.h"
#include "client/render/csv_row.h"
#include "client/render/render.h"
#include "common/base/text.h"
#include "common/reports/deadlines.h"
#include "common/reports/report_text.h"

namespace gpulane {
namespace {

constexpr Table::Align kRight = Table::Align::kRight;
constexpr size_t kP99Cell = 6;
constexpr size_t kMaxCell = 7;

// The realtime worker with the longest tail, and the totals of all.
std::vector<std::string> Cells(const std::string& label, const WorkerReports& workers) {
  const v1::WorkerReport slowest = SlowestRealtime(workers);
  const v1::Distribution& latency = slowest.latency();
  const v1::Distribution& run_time = slowest.run_time();
  v1::WorkerReport all;
  bool counted = true;
  bool own_metric = false;
  bool deadline = false;
  for (const v1::WorkerReport& worker : workers) {
    if (worker.class_() != v1::REALTIME) continue;
    all.set_jobs(all.jobs() + worker.jobs());
    all.set_deadline_misses(all.deadline_misses() + worker.deadline_misses());
    QualifyDeadline(worker, all);
    counted = counted && (worker.has_jobs() || !worker.own_metric());
    own_metric = own_metric || worker.own_metric();
    deadline = deadline || worker.deadline_us() > 0;
  }
  const bool bursts = std::ranges::any_of(workers, OnlyBursts);
  const std::string jobs = bursts ? Counted(all.jobs(), "burst") : WithCommas(all.jobs());
  const uint64_t dropped = Dropped(workers);
  return {label,
          counted ? jobs : "-",
          MissedCell(all, deadline),
          own_metric && dropped == 0 ? "-" : WithCommas(dropped),
          BoundedCell(run_time.has_p50_us(), run_time.p50_us(), run_time.p50_at_most_us()),
          TimeCell(latency.has_p50_us(), latency.p50_us()),
          TimeCell(latency.has_p99_us(), latency.p99_us()),
          TimeCell(latency.has_max_us(), latency.max_us())};
}

// Nothing unless every run has one.
std::optional<double> MedianMaxUs(const v1::PolicyResult& result) {
  if (result.runs().empty() || !std::ranges::all_of(result.runs(), &v1::Run::has_max_us))
    return std::nullopt;
  std::vector<double> maxima;
  for (const v1::Run& run : result.runs()) maxima.push_back(run.max_us());
  std::ranges::sort(maxima);
  return maxima[maxima.size() / 2];
}

bool AnyBursts(const v1::Evaluation& evaluation) {
  return std::ranges::any_of(evaluation.results(), SeesOnlyBursts);
}

int RunsOf(const v1::Evaluation& evaluation) {
  return evaluation.results().empty() ? 0 : evaluation.results(0).runs_size();
}

// One line, or none if the clock is not known.
std::vector<std::string> ClockNotes(const v1::Evaluation& evaluation) {
  std::set<std::string> reasons;
  v1::Clocks whole;
  int throttled = 0;
  int runs = 0;
  for (const v1::PolicyResult& result : evaluation.results()) {
    for (const v1::Run& run : result.runs()) {
      if (!run.has_clocks()) continue;
      const v1::Clocks& clocks = run.clocks();
      whole.set_lowest_mhz(runs++ == 0 ? clocks.lowest_mhz()
                                       : std::min(whole.lowest_mhz(), clocks.lowest_mhz()));
      whole.set_highest_mhz(std::max(whole.highest_mhz(), clocks.highest_mhz()));
      reasons.insert(clocks.throttled_by().begin(), clocks.throttled_by().end());
      throttled += clocks.throttled_by().empty() ? 0 : 1;
    }
  }
  if (runs == 0) return {};
  return {fmt::format(
      "Clock:    {}{} MHz, {}",
      whole.lowest_mhz() == whole.highest_mhz() ? "" : WithCommas(whole.lowest_mhz()) + " to ",
      WithCommas(whole.highest_mhz()),
      throttled == 0 ? "not throttled"
                     : fmt::format("throttled in {} of {} ({})", throttled, Counted(runs, "run"),
                                   fmt::join(reasons, ", ")))};
}

std::string Lines(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += Printable(line) + "\n";
  return text;
}

std::string Body(const v1::Evaluation& evaluation) {
  return fmt::format("{}{}\n{}\n{}", evaluation.cpu_figures() ? kCpuFiguresNotice : "",
                     Lines(Circumstances(evaluation)), ResultsTable(evaluation).ToText(),
                     Lines(Notes(evaluation)));
}

}  // namespace

std::vector<std::string> Circumstances(const v1::Evaluation& evaluation) {
  std::vector<std::string> lines = ClockNotes(evaluation);
  lines.insert(lines.begin(),
               fmt::format("Device:   {}{}", evaluation.device_name(),
                           evaluation.driver().empty() ? "" : ", driver " + evaluation.driver()));
  lines.push_back(fmt::format("Realtime: {}", fmt::join(evaluation.realtime(), "; ")));
  lines.push_back(fmt::format("Bulk:     {}", fmt::join(evaluation.bulk(), "; ")));
  const int runs = RunsOf(evaluation);
  lines.push_back(fmt::format(
      "Realtime {}' median run time, and their latency, over {}{}:",
      AnyBursts(evaluation) ? "bursts" : "jobs",
      runs > 1 ? fmt::format("the median of {} runs of ", runs) : "",
      evaluation.seconds() > 0 ? fmt::format("{:g} s", evaluation.seconds()) : "the load"));
  return lines;
}

std::string RowLabel(const v1::Evaluation& evaluation, int row) {
  const auto& results = evaluation.results();
  const std::string label = LabelOf(results[row]);
  return std::ranges::find(results, label, LabelOf) - results.begin() < row ? label + ", afresh"
                                                                            : label;
}

Table ResultsTable(const v1::Evaluation& evaluation) {
  std::vector<Table::Column> columns = {{"policy"},
                                        {AnyBursts(evaluation) ? "finished" : "jobs", kRight}};
  for (const char* heading :
       {"missed", "dropped", "run", "p50", "p99", "max", "p99_ratio", "bulk_kept"})
    columns.push_back({heading, kRight});
  const bool repeated = RunsOf(evaluation) > 1;
  if (repeated) columns.insert(columns.end(), {{"ratio_95%", kRight}, {"kept_95%", kRight}});
  Table table(std::move(columns));
  table.AddRow(Cells("(alone)", evaluation.baselines()));
  for (int i = 0; i < evaluation.results_size(); ++i) {
    const v1::PolicyResult& result = evaluation.results(i);
    std::vector<std::string> cells = Cells(RowLabel(evaluation, i), result.workers());
    // The rest are of the run with the median ratio, whose p99 need not be the median one.
    cells.at(kP99Cell) = TimeCell(result.has_p99_us(), result.p99_us());
    // And that run's maximum could be below the median p99.
    if (const auto max_us = MedianMaxUs(result)) cells.at(kMaxCell) = TimeCell(true, *max_us);
    const v1::Confidence& ratio = result.p99_ratio_confidence();
    const v1::Confidence& kept = result.bulk_kept_confidence();
    cells.push_back(result.has_p99_ratio() ? RatioText(result.p99_ratio()) : "-");
    cells.push_back(KeptText(result.bulk_kept()));
    cells.push_back(result.has_p99_ratio_confidence()
                        ? RatioText(ratio.low()) + "–" + RatioText(ratio.high())
                        : "-");
    cells.push_back(result.has_bulk_kept_confidence()
                        ? KeptText(kept.low()) + "–" + KeptText(kept.high())
                        : "-");
    table.AddRow(std::move(cells));
  }
  return table;
}

std::vector<std::string> Notes(const v1::Evaluation& evaluation) {
  std::vector<std::string> notes;
  if (!evaluation.own_metrics().empty())
    notes.push_back(
        fmt::format("Note: the figures of {} come from the program's own metric.",
                    Listed({evaluation.own_metrics().begin(), evaluation.own_metrics().end()})));
  if (AnyBursts(evaluation)) {
    notes.push_back(
        fmt::format("Note: only bursts were seen. A request can be late while each of its bursts "
                    "is on time, so no figure here shows that a deadline is met; {}, or {}.",
                    kGiveOwnMetric, kMarkRequests));
  }
  if (std::ranges::any_of(evaluation.results(), [](const v1::PolicyResult& result) {
        return SlowestRealtime(result.workers()).run_time().has_p50_at_most_us();
      }))
    notes.push_back(fmt::format("Note: {}", kUnknownTimesNote));
  for (const std::string& warning : evaluation.warnings())
    notes.push_back(fmt::format("Note: {}.", warning));
  return notes;
}

std::string ToText(const v1::Evaluation& evaluation) {
  return Body(evaluation) + Lines({evaluation.recommendation()});
}

std::string ToText(const v1::Tuning& tuning) {
  return Body(tuning.trials()) + Lines({tuning.conclusion()}) +
         (tuning.met() ? "\n" + Lines(Split(tuning.config(), "\n")) : "");
}

std::string ToCsv(const v1::Tuning& tuning) { return ToCsv(tuning.trials()); }

std::string ToCsv(const v1::Evaluation& evaluation) {
  const auto row = [&](const v1::PolicyResult* result, const v1::WorkerReport& worker) {
    const v1::PolicyResult& shown =
        result == nullptr ? v1::PolicyResult::default_instance() : *result;
    return CsvRow()
        .Add("policy", result == nullptr ? "alone" : shown.policy())
        .AddFigure("p99_ratio", shown.has_p99_ratio(), shown.p99_ratio())
        .AddFigure("bulk_kept", result != nullptr, shown.bulk_kept())
        .AddWorker(worker)
        .Add("cpu_figures", evaluation.cpu_figures())
        .Add("settings", fmt::join(shown.settings(), " "))
        .AddFigure("p99_ratio_low", shown.has_p99_ratio_confidence(),
                   shown.p99_ratio_confidence().low())
        .AddFigure("p99_ratio_high", shown.has_p99_ratio_confidence(),
                   shown.p99_ratio_confidence().high())
        .AddFigure("bulk_kept_low", shown.has_bulk_kept_confidence(),
                   shown.bulk_kept_confidence().low())
        .AddFigure("bulk_kept_high", shown.has_bulk_kept_confidence(),
                   shown.bulk_kept_confidence().high())
        .Add("unit", v1::JobUnit_Name(worker.unit()))
        .Add("own_metric", worker.own_metric())
        .AddUnknowns(worker);
  };
  std::vector<CsvRow> rows;
  for (const v1::WorkerReport& worker : evaluation.baselines())
    rows.push_back(row(nullptr, worker));
  for (const v1::PolicyResult& result : evaluation.results()) {
    for (const v1::WorkerReport& worker : result.workers()) rows.push_back(row(&result, worker));
  }
  return CsvRow::Write(row(nullptr, {}), rows);
}

}  // namespace gpulane
