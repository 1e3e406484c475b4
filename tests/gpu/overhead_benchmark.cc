// What measuring costs: `small` through the worker's job loop, beside a bare loop that launches the
// same kernel without stamps and synchronises. The two take turns, at the same period.

#include <cstdio>
#include <exception>

#include "common/abi/clock.h"
#include "tests/support/loop_run.h"
#include "worker/runtime/cuda/cuda_executor.h"
#include "worker/workloads/cuda/workloads.h"

namespace gpulane::testing {
namespace {

constexpr int64_t kPeriodNs = kMillisecond;
constexpr uint64_t kJobs = 700;
constexpr int kTurns = 3;

void RunBare(const WorkloadSpec& spec, std::vector<int64_t>& latencies) {
  const cuda::Stream stream = cuda::MakeStream(0);
  const std::unique_ptr<cuda::Workload> workload = cuda::MakeWorkload(spec);
  workload->Bind({.stream = stream.get()});
  for (uint64_t job = 0; job < kJobs + 100; ++job) {
    const int64_t start_ns = NowNs();
    workload->Enqueue(0, {});
    GPULANE_CUDA(cuStreamSynchronize, stream.get());
    if (job >= 100) latencies.push_back(NowNs() - start_ns);
    while (NowNs() < start_ns + kPeriodNs) {
    }
  }
}

void RunMeasured(const cuda::PrimaryContext& context, const WorkloadSpec& spec,
                 std::vector<int64_t>& latencies) {
  cuda::CudaExecutor executor(context, Only(cuda::MakeWorkload(spec)),
                              {.queue = 64, .low_latency = true});
  const ScheduleSpec schedule{.arrivals = Arrivals::kPeriodic,
                              .period_ns = kPeriodNs,
                              .warmup_ns = 100 * kPeriodNs,
                              .jobs = kJobs,
                              .queue = 64};
  for (const abi::JobRecord& record : RunLoop(executor, schedule, {kSecond, kSecond})) {
    if (record.dropped == 0) latencies.push_back(record.observed_ns - record.due_ns);
  }
}

void Compare() {
  const cuda::PrimaryContext context(cuda::Device::All().at(0));
  const WorkloadSpec small = WithGpuDefaults({}, context.device().Sms());
  std::vector<int64_t> bare;
  std::vector<int64_t> measured;
  for (int turn = 0; turn < kTurns; ++turn) {
    RunBare(small, bare);
    RunMeasured(context, small, measured);
  }
  std::printf("Latency of small on %s, every %d us, %zu jobs each way:\n",
              context.device().Name().c_str(), static_cast<int>(kPeriodNs / kMicrosecond),
              bare.size());
  for (const size_t percent : {50, 99}) {
    const double bare_us = static_cast<double>(Percentile(percent, bare, std::identity())) / 1e3;
    const double measured_us =
        static_cast<double>(Percentile(percent, measured, std::identity())) / 1e3;
    std::printf("p%zu: bare %.2f us, measured %.2f us (%+.2f)\n", percent, bare_us, measured_us,
                measured_us - bare_us);
  }
}

}  // namespace
}  // namespace gpulane::testing

int main() {
  try {
    gpulane::testing::Compare();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
