// Checks reported times against kernels whose true times are known. Needs an idle GPU.

#include <gtest/gtest.h>

#include <atomic>
#include <cstdio>
#include <thread>

#include "common/abi/clock.h"
#include "tests/gpu/known_times.h"
#include "tests/support/loop_run.h"
#include "worker/runtime/cuda/cuda_executor.h"

extern "C" const char gpulane_test_kernels[];

namespace gpulane::testing {
namespace {

using Records = std::vector<abi::JobRecord>;

class KnownWorkload : public cuda::Workload {
 public:
  // With `host_now`, each job's start is set to `hold_ns` after its launch, and noted in `starts`.
  KnownWorkload(KnownTimes times, int64_t hold_ns, std::vector<int64_t>& starts)
      : times_(times), hold_ns_(hold_ns), starts_(starts) {}

  bool StampsItself() const override { return true; }
  void Enqueue(uint32_t /*step*/, const cuda::JobStamps& stamps) override {
    times_.start_ns = starts_.emplace_back(NowNs() + hold_ns_);
    times_.stamps = stamps;
    kernel_.Launch(bound_.stream, 1, 1, times_);
  }
  void CheckResult() override {}

 private:
  KnownTimes times_;
  const int64_t hold_ns_;
  std::vector<int64_t>& starts_;
  const cuda::Module module_{gpulane_test_kernels};
  const cuda::Kernel<KnownTimes> kernel_{module_};
};

class TimingTest : public ::testing::Test {
 protected:
  Records Run(const KnownTimes& times, uint64_t jobs, bool stamped = true, int64_t hold_ns = 0) {
    cuda::CudaExecutor executor(
        context_, Only<cuda::Workload>(std::make_unique<KnownWorkload>(times, hold_ns, starts_)),
        {.queue = 64, .low_latency = stamped});
    return RunLoop(executor,
                   {.arrivals = Arrivals::kPeriodic,
                    .period_ns = 2 * kMillisecond,
                    .warmup_ns = 100 * kMillisecond,
                    .jobs = jobs,
                    .queue = 64},
                   {.spin_before_ns = kSecond, .spin_after_ns = kSecond});
  }

  static void Expect(const char* what, int64_t reported_ns, int64_t true_ns, int64_t error_ns) {
    std::printf("%s: true %.2f us, reported %.2f us, allowed error %.2f us\n", what,
                static_cast<double>(true_ns) / 1e3, static_cast<double>(reported_ns) / 1e3,
                static_cast<double>(error_ns) / 1e3);
    EXPECT_LE(std::abs(reported_ns - true_ns), error_ns) << what;
  }

  static int64_t StatedError(const Records& records) {
    return std::ranges::max(records, {}, &abi::JobRecord::clock_error_ns).clock_error_ns;
  }
  static int64_t RunTime(const Records& records) {
    return Percentile(50, records,
                      [](auto& record) { return record.finished_ns - record.started_ns; });
  }
  static int64_t QueueDelay(const Records& records) {
    return Percentile(50, records, [](auto& record) { return record.started_ns - record.due_ns; });
  }

  const cuda::PrimaryContext context_{cuda::Device::All().at(0)};
  std::vector<int64_t> starts_;
};

TEST_F(TimingTest, AKernelOfKnownLengthIsReportedWithinTheStatedError) {
  for (const uint64_t length_ns : {20 * kMicrosecond, kMillisecond}) {
    const Records records = Run({.length_ns = length_ns}, 100);
    Expect("run time", RunTime(records), static_cast<int64_t>(length_ns), StatedError(records));
  }
}

// Events stand before and after the kernel, so they also take in its launch and its completion.
TEST_F(TimingTest, EventsReportAKnownDifferenceInLengthWithinTheStatedError) {
  const Records shorter = Run({.length_ns = 100 * kMicrosecond}, 100, /*stamped=*/false);
  const Records longer = Run({.length_ns = 900 * kMicrosecond}, 100, /*stamped=*/false);
  Expect("longer by", RunTime(longer) - RunTime(shorter), 800 * kMicrosecond, StatedError(longer));
}

TEST_F(TimingTest, AnInjectedDelayIsReportedWithinTheStatedError) {
  constexpr int64_t kDelayNs = 500 * kMicrosecond;
  const Records prompt = Run({}, 200);
  const Records delayed = Run({.delay_ns = kDelayNs}, 200);
  Expect("injected delay", QueueDelay(delayed) - QueueDelay(prompt), kDelayNs,
         StatedError(delayed));
}

// Three seconds of drift would show as tens of microseconds.
TEST_F(TimingTest, AStartAtAKnownHostTimeIsReportedThenDespiteDrift) {
  const auto host_now = cuda::MakeMappedArray<uint64_t>(1);
  host_now[0] = NowNs();
  const std::jthread writer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) std::atomic_ref(host_now[0]).store(NowNs());
  });
  const Records records = Run({.host_now = host_now.get()}, 1500, true, 200 * kMicrosecond);

  ASSERT_EQ(records.size(), 1500U);
  std::vector<int64_t> lateness;
  for (size_t i = 0; i < records.size(); ++i) {
    lateness.push_back(records[i].started_ns - starts_[starts_.size() - records.size() + i]);
    EXPECT_GE(lateness.back(), -records[i].clock_error_ns) << "job " << i;
  }
  // The kernel sees the time one read over PCIe late, so the truth lies up to that much later.
  constexpr int64_t kReadNs = 2 * kMicrosecond;
  const std::vector<int64_t> last(lateness.end() - 100, lateness.end());
  Expect("start after the known time", Percentile(50, last, std::identity()), kReadNs / 2,
         StatedError(records) + kReadNs / 2);
}

}  // namespace
}  // namespace gpulane::testing
