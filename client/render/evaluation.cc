#include "client/experiment/verdict.h"
#include "client/render/csv_row.h"
#include "client/render/render.h"
#include "common/report_text.h"
#include "common/text.h"

namespace gpulane {
namespace {

constexpr Table::Align kRight = Table::Align::kRight;

// The realtime worker with the longest tail, and the totals of all.
std::vector<std::string> Cells(const std::string& label, const WorkerReports& workers) {
  const v1::WorkerReport slowest = SlowestRealtime(workers);
  const v1::Distribution& latency = slowest.latency();
  uint64_t jobs = 0;
  uint64_t misses = 0;
  for (const v1::WorkerReport& worker : workers) {
    if (worker.class_() != v1::REALTIME) continue;
    jobs += worker.jobs();
    misses += worker.deadline_misses();
  }
  return {label,
          WithCommas(jobs),
          WithCommas(misses),
          WithCommas(Dropped(workers)),
          TimeCell(slowest.run_time().has_p50_us(), slowest.run_time().p50_us()),
          TimeCell(latency.has_p50_us(), latency.p50_us()),
          TimeCell(latency.has_p99_us(), latency.p99_us()),
          TimeCell(latency.has_max_us(), latency.max_us())};
}

}  // namespace

std::string ToText(const v1::Evaluation& evaluation) {
  Table table({{"policy"},
               {"jobs", kRight},
               {"missed", kRight},
               {"dropped", kRight},
               {"run", kRight},
               {"p50", kRight},
               {"p99", kRight},
               {"max", kRight},
               {"p99_ratio", kRight},
               {"bulk_kept", kRight}});
  table.AddRow(Cells("(alone)", evaluation.baselines()));
  for (const v1::PolicyResult& result : evaluation.results()) {
    std::vector<std::string> cells = Cells(result.policy(), result.workers());
    cells.push_back(result.has_p99_ratio() ? RatioText(result.p99_ratio()) : "-");
    cells.push_back(KeptText(result.bulk_kept()));
    table.AddRow(std::move(cells));
  }
  const int runs = evaluation.results().empty() ? 0 : evaluation.results(0).runs_size();
  std::string text = fmt::format(
      "{}Device:   {}\nRealtime: {}\nBulk:     {}\nRealtime jobs' median run time, and their "
      "latency, over {}{:g} s:\n\n{}\n",
      evaluation.cpu_figures() ? kCpuFiguresNotice : "", evaluation.device_name(),
      fmt::join(evaluation.realtime(), "; "), fmt::join(evaluation.bulk(), "; "),
      runs > 1 ? fmt::format("the median of {} runs of ", runs) : "", evaluation.seconds(),
      table.ToText());
  for (const std::string& warning : evaluation.warnings())
    text += fmt::format("Note: {}.\n", warning);
  return text + evaluation.recommendation() + "\n";
}

std::string ToCsv(const v1::Evaluation& evaluation) {
  const auto row = [&](const v1::PolicyResult* result, const v1::WorkerReport& worker) {
    const v1::PolicyResult& shown =
        result == nullptr ? v1::PolicyResult::default_instance() : *result;
    return CsvRow()
        .Add("policy", result == nullptr ? "alone" : shown.policy())
        .AddFigure("p99_ratio", shown.has_p99_ratio(), shown.p99_ratio())
        .AddFigure("bulk_kept", result != nullptr, shown.bulk_kept())
        .AddWorker(worker)
        .Add("cpu_figures", evaluation.cpu_figures());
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
