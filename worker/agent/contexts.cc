#include "worker/agent/contexts.h"

#include <algorithm>
#include <cstdio>

#include "worker/agent/confinement.h"
#include "worker/driver/job_error.h"

namespace gpulane {
namespace {

constexpr size_t kMostEvents = 2048;

// A launcher may show each of its processes only some of the worker's GPUs.
void CheckAmongSeveral(const Membership& membership) {
  const abi::Channel& channel = membership.channel();
  for (const cuda::Device& device : cuda::Device::All()) {
    const std::string uuid = device.Uuid();
    if (membership.PartWith(uuid) == channel.gpu_count) throw JobError("it sees " + uuid);
    if (uuid != channel.gpu_uuid.Get()) continue;
    membership.self().mps = device.UnderMps();
    membership.self().sms = device.Sms();
  }
}

}  // namespace

Context::Context(CUcontext handle, const Membership& membership) : handle_(handle) {
  if (membership.channel().anchor_sms > 0 && membership.self().mps) MakeAnchor(membership);
  try {
    if (membership.preempts() && Preloaded()) linger_.emplace();
  } catch (const JobError& error) {
    std::fprintf(stderr, "gpulane: process %d gives up the GPU between its launches: %s\n",
                 getpid(), error.what());
  }
  if (!membership.bulk()) return;
  lane_ = abi::Map<abi::Lane>(membership.lane_fd());
  if (!lane_) throw JobError("the program has closed the gate's descriptor");
  lane_page_.emplace(lane_.get());
}

// Made before the context's first work, because loading a kernel waits for those that are running.
void Context::MakeAnchor(const Membership& membership) {
  const abi::Channel& channel = membership.channel();
  try {
    if (const uint32_t sms = membership.self().sms; channel.anchor_sms >= sms) {
      throw JobError("it would leave none of its " + std::to_string(sms) +
                     " SMs whole; lower it, or raise --limit");
    }
    anchor_.emplace(channel.anchor_sms, channel.stream_priority);
  } catch (const JobError& error) {
    std::fprintf(stderr, "gpulane: process %d goes on without --anchor: %s\n", getpid(),
                 error.what());
  }
}

CUresult Context::WaitAtGate(CUstream stream, int64_t length_ns) const {
  // The length is an estimate, so it leaves a tenth to spare.
  uint32_t grade = abi::kGrades - 1;
  while (grade > 0 && length_ns > abi::kGradeSpansNs[grade] / 10 * 9) --grade;
  const auto offset = static_cast<const char*>(lane_->word_address(grade)) -
                      reinterpret_cast<const char*>(lane_.get());
  return cuda::Api().cuStreamWaitValue32(stream, lane_page_->address() + offset, abi::kPassValue,
                                         CU_STREAM_WAIT_VALUE_GEQ);
}

void Context::TendClock(bool preempts) {
  const MutexLock lock(clock_mutex_);
  // Readings are rare while nothing is being timed.
  // One that preempts takes the GPU for a reading too, and a job that came meanwhile would wait for
  // a switch each way. Just after a job is when that is least likely.
  const bool wanted = NowNs() - timed_ns_ < (preempts ? 200 * kMicrosecond : 200 * kMillisecond);
  while (clock_.Tend(NowNs(), wanted)) {
  }
}

std::optional<ClockMap::HostTime> Context::TimeOf(CUevent event) {
  const MutexLock lock(clock_mutex_);
  timed_ns_ = NowNs();
  return clock_.TryToHost(event);
}

CUevent Context::TakeEvent() {
  const MutexLock lock(mutex_);
  CUevent event = nullptr;
  if (!spare_.empty()) {
    event = spare_.back();
    spare_.pop_back();
  } else if (events_.size() < kMostEvents &&
             cuda::Api().cuEventCreate(&event, CU_EVENT_DEFAULT) == CUDA_SUCCESS) {
    events_.emplace_back(event);
  }
  return event;
}

void Context::GiveBack(CUevent event) {
  if (event == nullptr) return;
  const MutexLock lock(mutex_);
  spare_.push_back(event);
}

Context* Contexts::Current() {
  CUcontext handle = cuda::CurrentContext();
  if (handle == nullptr) return nullptr;
  const MutexLock lock(mutex_);
  for (const auto& context : contexts_) {
    if (context->handle() == handle) return Use(*context);
  }
  if (std::ranges::count(unusable_, handle) > 0) return nullptr;
  on_new_();
  CheckAttachment(membership_);
  if (!KeepsToPool(handle)) {
    membership_.ReportProblem(
        "works in a context of its own making, which no pool can confine; use the reserve policy",
        abi::Part::kPool);
  }
  try {
    const RelaxedCapture relaxed;
    return Use(*contexts_.emplace_back(std::make_unique<Context>(handle, membership_)));
  } catch (const JobError& error) {
    unusable_.push_back(handle);
    membership_.ReportProblem(std::string("cannot use the gate: ") + error.what());
    membership_.NoteUngated();
    return nullptr;
  }
}

Context* Contexts::Use(Context& context) {
  if (first_handle_ == nullptr) {
    first_ = &context;
    first_handle_ = context.handle();
  }
  return &context;
}

Context* Contexts::Find(CUcontext handle) {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find(contexts_, handle, &Context::handle);
  return found == contexts_.end() ? nullptr : found->get();
}

std::vector<Context*> Contexts::All() {
  const MutexLock lock(mutex_);
  std::vector<Context*> all;
  all.reserve(contexts_.size());
  for (const auto& context : contexts_) all.push_back(context.get());
  return all;
}

void Contexts::Remove(const Context& context) {
  const MutexLock lock(mutex_);
  if (first_handle_ == context.handle()) first_handle_ = nullptr;
  std::erase_if(contexts_, [&](const auto& other) { return other.get() == &context; });
}

void CheckAttachment(Membership& membership) {
  const abi::Channel& channel = membership.channel();
  if (!membership.joined()) return;
  if (channel.gpu_uuid.Get().empty()) {
    membership.ReportProblem(
        "uses a GPU, which a coordinator on the host device does not share out");
    return;
  }
  try {
    if (channel.gpu_count > 1) return CheckAmongSeveral(membership);
    const cuda::Device device = cuda::Device::Only(channel.gpu_uuid.Get());
    membership.self().mps = device.UnderMps();
    if (channel.placement().mps && !device.UnderMps())
      membership.ReportProblem("is not attached to our MPS server", abi::Part::kMps);
    if (channel.placement().pool.sms == 0 || !Preloaded()) membership.self().sms = device.Sms();
  } catch (const JobError&) {
    membership.ReportProblem(
        "sees other GPUs than its worker's; leave its CUDA_VISIBLE_DEVICES and CUDA_MPS_ variables "
        "alone");
  }
}

}  // namespace gpulane
