#include "worker/runtime/cuda/team_executor.h"

#include <utility>

namespace gpulane::cuda {

uint32_t TeamExecutor::Apply(const abi::Settings& settings) {
  const bool same = timer_ && settings.stream_priority == settings_.stream_priority &&
                    settings.kernel_copy_bytes == settings_.kernel_copy_bytes;
  settings_ = settings;
  if (same) return 0;
  threads_.clear();
  ended_ = 0;
  timer_.emplace(context_.device(), clock_module_, GpuClock::Source::kGlobalTimer,
                 settings.stream_priority);
  events_.emplace(context_.device(), clock_module_, GpuClock::Source::kEvents,
                  settings.stream_priority);
  for (const auto& workload : workloads_)
    threads_.emplace_back(context_, *workload, settings, queue_, wait_, placement_);
  return 1;
}

void TeamExecutor::CheckResult() {
  if (!std::exchange(unchecked_, false)) return;
  for (const auto& workload : workloads_) workload->CheckResult();
}

void TeamExecutor::Submit() {
  unchecked_ = true;
  for (StreamThread& thread : threads_) thread.Submit();
}

void TeamExecutor::Block() {
  for (const StreamThread& thread : threads_) thread.AwaitFinished(ended_);
}

std::optional<Executor::Completion> TeamExecutor::Poll() {
  if (!std::ranges::all_of(threads_,
                           [&](const StreamThread& thread) { return thread.HasFinished(ended_); }))
    return std::nullopt;
  Completion whole{.started_ns = INT64_MAX, .parts = &parts_};
  const auto time_ns = [&](const ClockMap::HostTime& time) {
    whole.clock_error_ns = std::max(whole.clock_error_ns, time.error_ns);
    return time.ns;
  };
  const auto event_ns = [&](const Event& event) { return time_ns(events_->ToHost(event.get())); };
  size_t i = 0;
  for (const StreamThread& thread : threads_) {
    const StreamThread::Marks& marks = thread.marks(ended_);
    const Completion& part =
        parts_[i] = {event_ns(marks.began), event_ns(marks.ended), marks.observed_ns};
    const int64_t copied_in_ns = event_ns(marks.copied_in);
    const int64_t computed_ns = event_ns(marks.computed);
    // A copy that waits for its engine counts as running, which another stream's then is.
    activities_[3 * i] = {part.started_ns, copied_in_ns, true};
    activities_[3 * i + 1] = {computed_ns, part.finished_ns, true};
    const StampPair& stamps = thread.stamps(ended_);
    activities_[3 * i + 2] = workloads_[i]->StampsItself()
                                 ? WorkSpan{time_ns(timer_->ToHost(stamps.first)),
                                            time_ns(timer_->ToHost(stamps.second)), false}
                                 : WorkSpan{copied_in_ns, computed_ns, false};
    whole.started_ns = std::min(whole.started_ns, part.started_ns);
    whole.finished_ns = std::max(whole.finished_ns, part.finished_ns);
    whole.observed_ns = std::max(whole.observed_ns, part.observed_ns);
    whole.sums_ns[abi::kSubmitting] += marks.submitting_ns;
    ++i;
  }
  SumOverlap(activities_, whole.sums_ns);
  ++ended_;
  return whole;
}

}  // namespace gpulane::cuda
