#include "worker/library/calls.h"

#include <array>
#include <stdexcept>
#include <string_view>
#include <thread>

#include "common/abi/clock.h"
#include "worker/agent/agent.h"
#include "worker/agent/confinement.h"
#include "worker/agent/mechanisms/mps/opening.h"
#include "worker/driver/device.h"

namespace gpulane {
namespace {

thread_local std::array<char, 1280> last_error;

gpulane_status Explain(gpulane_status status, std::string_view why) {
  last_error[why.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

// No exception may reach the program, whose C++ runtime is not this library's.
template <typename Body>
gpulane_status Guarded(Body body) {
  try {
    Agent& agent = Agent::Get();
    if (abi::Flag& called = Agent::Of(0).membership.channel().calls_library; !called) called = true;
    return body(agent);
  } catch (const std::invalid_argument& error) {
    return Explain(GPULANE_INVALID, error.what());
  } catch (const std::exception& error) {
    return Explain(GPULANE_FAILED, error.what());
  }
}

gpulane_status CheckProtection() {
  return Guarded([](Agent& agent) {
    const std::string why = agent.membership.Unprotected();
    return why.empty() ? GPULANE_OK
                       : Explain(GPULANE_UNPROTECTED, "this program is not protected: " + why);
  });
}

gpulane_status CreateStream(void** stream) {
  if (stream == nullptr) return Explain(GPULANE_INVALID, "`stream` is NULL; pass where to put it");
  return Guarded([&](Agent& agent) {
    if (Preloaded()) PrepareToOpen(agent.membership);
    const cuda::Device device = cuda::Device::All().at(0);
    Confined(nullptr);
    if (CUcontext context = cuda::CurrentContext(); context == nullptr) {
      GPULANE_CUDA(cuDevicePrimaryCtxRetain, &context, device.handle());
      GPULANE_CUDA(cuCtxSetCurrent, context);
      AdoptPrimary(context);
    }
    Agent& own = Agent::Get();
    own.contexts.Current();  // So that the first job does not pay for it.
    *stream = cuda::MakeStream(own.membership.channel().stream_priority).release();
    return GPULANE_OK;
  });
}

gpulane_status DestroyStream(void* stream) {
  return Guarded([&](Agent& agent) {
    if (stream == nullptr) return GPULANE_OK;
    agent.ForgetStream(static_cast<CUstream>(stream));
    GPULANE_CUDA(cuStreamDestroy, static_cast<CUstream>(stream));
    return GPULANE_OK;
  });
}

// A time from another clock is a mistake that would otherwise go unnoticed.
void CheckDue(int64_t due_ns) {
  constexpr int64_t kYearNs = kSecond * 86400 * 365;
  if (due_ns < 0 || due_ns > NowNs() + kYearNs) {
    throw std::invalid_argument(
        "the due time is not in nanoseconds of CLOCK_MONOTONIC; count from gpulane_now_ns, or "
        "Python's time.monotonic_ns");
  }
}

gpulane_status Announce(int64_t due_ns) {
  return Guarded([&](Agent& agent) {
    CheckDue(due_ns);
    agent.BeginWork();
    agent.hold.Announce(NowNs(), due_ns);
    return GPULANE_OK;
  });
}

gpulane_status RecordRequest(int64_t latency_ns) {
  if (latency_ns < 0 || latency_ns > 86400 * kSecond)
    return Explain(GPULANE_INVALID,
                   "a latency is from 0 to a day, in nanoseconds; pass how long it took, not when");
  return Guarded([&](Agent& agent) {
    const int64_t now_ns = NowNs();
    agent.membership.PushRequest({.due_ns = now_ns - latency_ns,
                                  .submitted_ns = now_ns,
                                  .observed_ns = now_ns,
                                  .flags = abi::JobRecord::kRequest});
    return GPULANE_OK;
  });
}

// A job's number says which GPU it is on, since the thread may have moved to another by its end.
constexpr int kPartShift = 56;

Jobs& JobsOf(gpulane_job job) {
  Agent* agent = job >> kPartShift < abi::kMostGpus ? Agent::IfMade(job >> kPartShift) : nullptr;
  if (agent == nullptr) throw std::invalid_argument("there is no such job");
  return agent->jobs;
}

gpulane_job OwnNumber(gpulane_job job) { return job & ((gpulane_job{1} << kPartShift) - 1); }

gpulane_status BeginJob(void* stream, const char* name, int64_t due_ns, gpulane_job* job) {
  if (job == nullptr) return Explain(GPULANE_INVALID, "`job` is NULL; pass where to put it");
  return Guarded([&](Agent& agent) {
    CheckDue(due_ns);
    agent.BeginWork();
    *job = agent.jobs.Begin(stream, name, due_ns) | gpulane_job{agent.membership.part()}
                                                        << kPartShift;
    return GPULANE_OK;
  });
}

gpulane_status EndJob(gpulane_job job) {
  return Guarded([&](Agent& /*agent*/) {
    JobsOf(job).End(OwnNumber(job));
    return GPULANE_OK;
  });
}

gpulane_status QueryJob(gpulane_job job, gpulane_times* times) {
  return Guarded([&](Agent& /*agent*/) {
    gpulane_times unwanted;
    return JobsOf(job).Query(OwnNumber(job), times == nullptr ? unwanted : *times)
               ? GPULANE_OK
               : GPULANE_NOT_READY;
  });
}

gpulane_status AwaitJob(gpulane_job job, gpulane_wait wait, int64_t spin_ns, gpulane_times* times) {
  const int64_t spin_until_ns = NowNs() + spin_ns;
  gpulane_status status = GPULANE_NOT_READY;
  while ((status = QueryJob(job, times)) == GPULANE_NOT_READY) {
    if (wait == GPULANE_YIELD) std::this_thread::yield();
    if (wait == GPULANE_SLEEP && NowNs() > spin_until_ns)
      std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  return status;
}

gpulane_status WaitForJob(gpulane_job job, gpulane_times* times) {
  // After this much spinning, a nap adds little to the wait.
  return AwaitJob(job, GPULANE_SLEEP, Agent::Get().membership.bulk() ? 0 : 20 * kMillisecond,
                  times);
}

gpulane_status WaitForJobBy(gpulane_job job, gpulane_wait wait, gpulane_times* times) {
  if (static_cast<unsigned>(wait) > GPULANE_SLEEP)
    return Explain(GPULANE_INVALID, "`wait` must be GPULANE_SPIN, GPULANE_YIELD or GPULANE_SLEEP");
  return AwaitJob(job, wait, 0, times);
}

}  // namespace

const Calls* OwnCalls() {
  static constexpr Calls kCalls = {
      .last_error = []() -> const char* { return last_error.data(); },
      .check_protection = CheckProtection,
      .stream_create = CreateStream,
      .stream_destroy = DestroyStream,
      .announce = Announce,
      .job_begin = BeginJob,
      .job_end = EndJob,
      .job_query = QueryJob,
      .job_wait = WaitForJob,
      .job_wait_by = WaitForJobBy,
      .next_launch_is_resident = [] { ThisThread::Get().next_launch_is_resident = true; },
      .record_request = RecordRequest};
  return &kCalls;
}

}  // namespace gpulane
