#include "client/scenario/metric.h"

#include <re2/re2.h>

#include <cmath>

#include "common/abi/clock.h"
#include "common/job_stats.h"
#include "common/text.h"
#include "common/units.h"
#include "gpulane/v1/report.pb.h"

namespace gpulane {

absl::StatusOr<Metric> Metric::Make(Kind kind, const std::string& pattern,
                                    const std::string& unit) {
  auto compiled = std::make_shared<const RE2>(pattern, RE2::Quiet);
  if (!compiled->ok())
    return Invalid("that is not a regular expression ({})", Printable(compiled->error()));
  if (kind != Kind::kProgress && compiled->NumberOfCapturingGroups() != 1)
    return Invalid(
        "put the figure, and nothing else, in parentheses, as in 'p99: ([0-9.]+ ?[mu]?s)'");
  return Metric(kind, std::move(compiled), unit);
}

absl::Status Metric::Read(std::string_view text, int64_t now_ns) {
  // A progress bar redraws itself after a carriage return.
  for (const std::string& line : Split(text, "\r\n")) {
    std::string figure;
    if (kind_ == Kind::kProgress ? RE2::PartialMatch(line, *pattern_)
                                 : RE2::PartialMatch(line, *pattern_, &figure))
      RETURN_IF_ERROR(
          Prefixed(fmt::format("in \"{}\"", Clipped(Printable(line.substr(0, 400)), 80)),
                   Take(figure, now_ns)));
  }
  return absl::OkStatus();
}

absl::Status Metric::Take(const std::string& figure, int64_t now_ns) {
  if (kind_ == Kind::kRate) {
    std::string digits = Trim(figure);
    std::erase(digits, ',');
    const std::optional<double> rate = WholeText<double>(digits);
    if (!rate || !std::isfinite(*rate) || *rate < 0)
      return Failed("\"{}\" is not a rate; mend the pattern", Printable(figure));
    rates_ += *rate;
  } else if (kind_ != Kind::kProgress) {
    const absl::StatusOr<int64_t> ns = ParseTimeNs(figure + unit_);
    if (!ns.ok())
      return Failed("{}; put the unit in the parentheses, or else set unit", Message(ns.status()));
    times_.Add(last_time_ns_ = *ns);
  }
  if (matches_++ == 0) first_ns_ = now_ns;
  if (now_ns == first_ns_) first_matches_ = matches_;
  last_ns_ = now_ns;
  return absl::OkStatus();
}

absl::Status Metric::Replace(v1::WorkerReport& report) const {
  if (matches_ == 0 || (kind_ == Kind::kProgress && last_ns_ == first_ns_)) {
    return Failed("{} matched '{}' while it was measured; mend the pattern, or raise the duration",
                  matches_ == 0 ? "nothing that it printed" : "too little",
                  Printable(pattern_->pattern()));
  }
  if (kind_ == Kind::kRate || kind_ == Kind::kProgress) {
    report.set_unit(v1::JOB);
    report.set_jobs(matches_);
    report.set_jobs_per_second(kind_ == Kind::kRate
                                   ? rates_ / static_cast<double>(matches_)
                                   : static_cast<double>(matches_ - first_matches_) * kSecond /
                                         static_cast<double>(last_ns_ - first_ns_));
    return absl::OkStatus();
  }
  report.clear_latency();
  report.mutable_detail()->clear_latency();
  if (kind_ == Kind::kP99) {
    report.mutable_latency()->set_p99_us(static_cast<double>(last_time_ns_) / kMicrosecond);
  } else {
    report.set_jobs(matches_);
    Summarize(times_, *report.mutable_latency());
    ToProto(times_, *report.mutable_detail()->mutable_latency());
  }
  return absl::OkStatus();
}

}  // namespace gpulane
