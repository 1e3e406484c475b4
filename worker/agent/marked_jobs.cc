#include "worker/agent/marked_jobs.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <stdexcept>
#include <thread>

#include "common/abi/clock.h"
#include "worker/agent/confinement.h"
#include "worker/agent/mechanisms/pause.h"
#include "worker/driver/job_error.h"

namespace gpulane {

gpulane_job Jobs::Begin(void* stream, const char* name, int64_t due_ns) {
  if (membership_.channel().Paused()) {
    // The preload library holds a GPU job's launches itself.
    WaitWhilePaused(membership_.channel(), [&] {
      return stream != GPULANE_HOST && Preloaded();
    });  // NOLINT(performance-no-int-to-ptr)
  }
  const int64_t now_ns = NowNs();
  Job job{.state = State::kOpen};
  job.times.queued_ns = due_ns > 0 ? std::min(due_ns, now_ns) : now_ns;
  job.times.submitted_ns = now_ns;
  if (stream == GPULANE_HOST) {  // NOLINT(performance-no-int-to-ptr)
    AwaitOpenGate();
    job.times.start_ns = NowNs();
  } else {
    job.stream = Confined(static_cast<CUstream>(stream));
    job.context = contexts_.Current();
    if (job.context == nullptr) {
      throw JobError(
          "this thread has no CUDA context; call cudaSetDevice or gpulane_stream_create on it "
          "first");
    }
    if (Capturing(job.stream)) {
      throw std::invalid_argument(
          "the stream is being captured, or is not valid; mark a graph's replay, not its capture");
    }
  }

  const MutexLock lock(mutex_);
  Job& slot = jobs_[(last_ + 1) % jobs_.size()];
  FinishIfEnded(slot);
  if (slot.state != State::kDone) {
    throw JobError("a job is still in flight " + std::to_string(jobs_.size()) +
                   " jobs after it began; end each job, and wait for some before beginning more");
  }
  if (job.context != nullptr) MarkStart(job);
  hold_.Begin(now_ns, std::max(due_ns, job.times.queued_ns));
  membership_.channel().marks_jobs.store(true, std::memory_order_relaxed);
  job.range = nvtxRangeStartA(name == nullptr ? "gpulane job" : name);
  job.thread = &ThisThread::Get().launches;
  job.launches = *job.thread;
  ThisThread::Get().clock.Run(now_ns);
  job.host_ns = ThisThread::Get().clock.Read(now_ns);
  job.launches.signature -= std::hash<std::string_view>()(name == nullptr ? "" : name);
  job.id = ++last_;
  ++in_flight_;
  slot = job;
  return job.id;
}

void Jobs::AwaitOpenGate() const {
  while (membership_.bulk() && membership_.gate_level() == abi::kAllGated &&
         !abi::Passes(membership_.place().lane().word())) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

void Jobs::MarkStart(Job& job) {
  job.start = job.context->TakeEvent();
  job.end = job.context->TakeEvent();
  if (membership_.bulk() && membership_.EnterBacklog(job.level) == abi::kAllGated)
    job.context->WaitAtGate(job.stream);
  // The preload library follows the job's launches itself.
  if (Preloaded()) membership_.MoveBacklog(job.level, abi::kAllGated);
  const CUresult result = job.end == nullptr ? CUDA_ERROR_OUT_OF_MEMORY
                                             : cuda::Api().cuEventRecord(job.start, job.stream);
  if (result == CUDA_SUCCESS) return;
  membership_.MoveBacklog(job.level, abi::kAllGated);
  job.context->GiveBack(job.start);
  job.context->GiveBack(job.end);
  if (result == CUDA_ERROR_INVALID_HANDLE)
    throw std::invalid_argument("the stream is not one of this thread's CUDA context");
  cuda::ThrowDriverError(result, "cuEventRecord");
}

Jobs::Job& Jobs::Find(gpulane_job id) {
  Job& job = jobs_[id % jobs_.size()];
  if (id == 0 || job.id != id) {
    throw std::invalid_argument("there is no such job; only the last " +
                                std::to_string(jobs_.size()) + " are kept");
  }
  return job;
}

void Jobs::End(gpulane_job id) {
  const MutexLock lock(mutex_);
  Job& job = Find(id);
  if (job.state != State::kOpen) throw std::invalid_argument("the job has been ended already");
  nvtxRangeEnd(job.range);
  job.state = State::kEnded;
  if (Preloaded() && job.thread == &ThisThread::Get().launches) {
    job.launches = job.thread->Since(job.launches);
    job.host_ns = ThisThread::Get().clock.Read(NowNs()) - job.host_ns;
  } else {
    job.thread = nullptr;
  }
  if (job.context != nullptr) {
    job.failure = Capturing(job.stream) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                                        : cuda::Api().cuEventRecord(job.end, job.stream);
  }
  if (job.context == nullptr || job.failure != CUDA_SUCCESS) Finish(job);
  cuda::Check(job.failure, "marking the job's end");
}

bool Jobs::Query(gpulane_job id, gpulane_times& times) {
  const MutexLock lock(mutex_);
  Job& job = Find(id);
  if (job.state == State::kOpen)
    throw std::invalid_argument("the job has not been ended; end it first");
  if (job.state == State::kEnded) {
    ThisThread::Get().clock.Stop(NowNs());
    const RelaxedCapture relaxed;
    FinishIfEnded(job);
  }
  cuda::Check(job.failure, "the job");
  if (job.state == State::kDone) times = job.times;
  return job.state == State::kDone;
}

bool Jobs::Tend() {
  const MutexLock lock(mutex_);
  uint32_t left = in_flight_;
  for (gpulane_job id = last_; left > 0; --id) {
    Job& job = jobs_[id % jobs_.size()];
    if (job.state != State::kDone) --left;
    FinishIfEnded(job);
  }
  return in_flight_ > 0;
}

bool Jobs::Idle() {
  const MutexLock lock(mutex_);
  return in_flight_ == 0;
}

void Jobs::Forget(const Context& context) {
  const MutexLock lock(mutex_);
  for (Job& job : jobs_) {
    if (job.context != &context) continue;
    FinishIfEnded(job);
    if (job.state == State::kDone) continue;
    job.failure = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    Finish(job);
  }
}

void Jobs::FinishIfEnded(Job& job) {
  if (job.state != State::kEnded) return;
  const CUresult result = cuda::Api().cuEventQuery(job.end);
  if (result == CUDA_ERROR_NOT_READY) return;
  job.failure = result;
  Finish(job);
}

void Jobs::Finish(Job& job) {
  gpulane_times& times = job.times;
  times.end_ns = times.observed_ns = NowNs();
  job.state = State::kDone;
  --in_flight_;
  membership_.MoveBacklog(job.level, abi::kAllGated);
  const Closure closure = hold_.End(times.observed_ns, times.observed_ns);
  if (Context* context = std::exchange(job.context, nullptr)) {
    // With no reading of the GPU's clock, all that is known is that they lie between these two.
    const int64_t whole_ns = times.observed_ns - times.submitted_ns;
    const auto start =
        context->TimeOf(job.start).value_or(ClockMap::HostTime{times.submitted_ns, whole_ns});
    const auto end =
        context->TimeOf(job.end).value_or(ClockMap::HostTime{times.observed_ns, whole_ns});
    times.start_ns = std::clamp(start.ns, times.submitted_ns, times.observed_ns);
    times.end_ns = std::clamp(end.ns, times.start_ns, times.observed_ns);
    times.error_ns = std::min(std::max(start.error_ns, end.error_ns), whole_ns);
    context->GiveBack(job.start);
    context->GiveBack(job.end);
  }
  if (job.failure != CUDA_SUCCESS) return;
  // Without the preload library, bulk waits only between its jobs.
  if (membership_.bulk() && (!Preloaded() || job.start == nullptr)) {
    length_.Add(times.end_ns - times.start_ns);
    membership_.PublishSpan(length_.longest_ns(), 0);
  }
  abi::JobRecord record{.due_ns = times.queued_ns,
                        .submitted_ns = times.submitted_ns,
                        .started_ns = times.start_ns,
                        .finished_ns = times.end_ns,
                        .observed_ns = times.observed_ns,
                        .clock_error_ns = times.error_ns,
                        .flags = NumberOf(job.stream) << abi::JobRecord::kStreamShift,
                        .signature = job.launches.signature};
  if (job.start != nullptr && job.thread != nullptr) {
    record.launching_until_ns = times.submitted_ns + job.host_ns;
    membership_.NoteNeighbours(closure, job.launches.large, record);
  } else if (job.start != nullptr) {
    // Its launches may have been any, so that nothing can be compared with it.
    membership_.NoteNeighbours(closure, UINT32_MAX, record);
    record.flags &= ~abi::JobRecord::kUndisturbed;
    record.signature = 0;
  }
  membership_.Push(record);
}

// 0 while there is only one, and for those that are too many.
uint32_t Jobs::NumberOf(CUstream stream) {
  const auto end = streams_.begin() + streams_used_;
  const auto found = std::find(streams_.begin(), end, stream);
  if (found == streams_.end()) return 0;
  if (found == end) streams_[streams_used_++] = stream;
  return streams_used_ < 2 ? 0 : found - streams_.begin() + 1;
}

}  // namespace gpulane
