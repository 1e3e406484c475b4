#include "worker/runtime/cuda/cuda_executor.h"

#include <algorithm>

#include "common/abi/clock.h"

extern "C" const char gpulane_clock_kernels[];

namespace gpulane::cuda {
namespace {

// A kernel that has failed never stamps its end, so ask the driver after this long without one.
constexpr int64_t kHealthCheckNs = 20 * kMillisecond;

}  // namespace

CudaExecutor::CudaExecutor(const PrimaryContext& context, std::unique_ptr<Workload> workload,
                           Options options)
    : context_(context),
      options_(options),
      stamped_(options.low_latency && workload->StampsItself()),
      clock_module_(gpulane_clock_kernels),
      stamps_(MakeMappedArray<StampPair>(options.queue)),
      blocks_done_(MakeDeviceArray<uint32_t>(1)),
      workload_(std::move(workload)) {}

CudaExecutor::~CudaExecutor() {
  if (stream_) Api().cuStreamSynchronize(stream_.get());
}

void CudaExecutor::Apply(const abi::Settings& settings) {
  if (stream_) GPULANE_CUDA(cuStreamSynchronize, stream_.get());
  Stream stream = MakeStream(settings.stream_priority);
  workload_->Bind(stream.get(), Measure().sms);
  stream_ = std::move(stream);
  GPULANE_CUDA(cuMemsetD8Async, DeviceAddress(blocks_done_.get()), 0, sizeof(uint32_t),
               stream_.get());
  events_.clear();
  while (!stamped_ && events_.size() < options_.queue)
    events_.push_back({MakeEvent(), MakeEvent()});
  clock_.emplace(context_.device(), clock_module_,
                 stamped_ ? GpuClock::Source::kGlobalTimer : GpuClock::Source::kEvents,
                 settings.stream_priority);
}

Executor::Facts CudaExecutor::Measure() {
  return {.sms = context_.device().Sms(), .mps = context_.device().UnderMps()};
}

void CudaExecutor::CheckResult() {
  GPULANE_CUDA(cuStreamSynchronize, stream_.get());
  workload_->CheckResult();
}

void CudaExecutor::Submit() {
  const size_t slot = submitted_ % options_.queue;
  if (submitted_++ == ended_) next_health_check_ns_ = 0;
  if (stamped_) {
    stamps_[slot].Clear();
    workload_->Enqueue({.times = &stamps_[slot], .blocks_done = blocks_done_.get()});
  } else {
    GPULANE_CUDA(cuEventRecord, events_[slot].start.get(), stream_.get());
    workload_->Enqueue({});
    GPULANE_CUDA(cuEventRecord, events_[slot].end.get(), stream_.get());
  }
}

bool CudaExecutor::OldestHasEnded(size_t slot) {
  if (!stamped_) return Ended(Api().cuEventQuery(events_[slot].end.get()), "a job");
  if (stamps_[slot].Filled()) return true;
  const int64_t now_ns = NowNs();
  if (now_ns >= next_health_check_ns_) {
    if (next_health_check_ns_ != 0) Ended(Api().cuStreamQuery(stream_.get()), "a job");
    next_health_check_ns_ = now_ns + kHealthCheckNs;
  }
  return false;
}

std::optional<Executor::Completion> CudaExecutor::Poll() {
  const size_t slot = ended_ % options_.queue;
  if (!OldestHasEnded(slot)) return std::nullopt;
  const int64_t observed_ns = NowNs();
  ++ended_;
  const ClockMap::HostTime started =
      stamped_ ? clock_->ToHost(stamps_[slot].first) : clock_->ToHost(events_[slot].start.get());
  const ClockMap::HostTime finished =
      stamped_ ? clock_->ToHost(stamps_[slot].second) : clock_->ToHost(events_[slot].end.get());
  return Completion{.started_ns = started.ns,
                    .finished_ns = finished.ns,
                    .observed_ns = observed_ns,
                    .clock_error_ns = std::max(started.error_ns, finished.error_ns)};
}

}  // namespace gpulane::cuda
