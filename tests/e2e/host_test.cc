// The real programs on the host device. These assert mechanisms, never latencies.

#include <sched.h>
#include <sys/stat.h>

#include "common/os/files.h"
#include "gpulane/v1/coordinator.pb.h"
#include "tests/support/sandbox.h"

namespace gpulane::testing {
namespace {

class HostTest : public Sandbox {
 protected:
  Program& coordinator_ = StartCoordinator("--device host --policy reserve");
};

TEST_F(HostTest, BothClassesRunAndAreReportedAsCpuFigures) {
  Start("gpuworker --class bulk");
  Start("gpuworker --class realtime");
  Settled(2);
  ASSERT_TRUE(MakesProgress("realtime-1"));
  ASSERT_TRUE(MakesProgress("bulk-1"));

  const auto report = Ask<v1::Report>("report");
  EXPECT_EQ(report.classes_size(), 2);
  for (const v1::WorkerReport& worker : report.workers()) {
    EXPECT_EQ(worker.workload(), worker.class_() == v1::BULK ? "gemm" : "small");
    EXPECT_EQ(worker.latency().count(), worker.jobs());
    EXPECT_GT(worker.latency().max_us(), worker.queue_delay().max_us());
  }
  for (const std::string command : {"gpuctl status", "gpuctl report"}) {
    EXPECT_THAT(Run(command).out, AllOf(HasSubstr("CPU figures"), HasSubstr("MPS is not in use")));
    EXPECT_THAT(Run(command + " --format csv").out, HasSubstr("cpu_figures"));
  }
}

TEST_F(HostTest, TheSocketIsItsOwnersAlone) {
  struct stat info = {};
  ASSERT_EQ(stat((directory_ / "run/coordinator.sock").c_str(), &info), 0);
  EXPECT_EQ(info.st_mode & 0077, 0U);
}

TEST_F(HostTest, JobsCountsThoseDueAfterWarmUpAndAnEndedWorkerStaysInTheReport) {
  const Output output = Run("gpuworker --class realtime --jobs 50 --warmup 30ms --format json");
  ASSERT_TRUE(output.exit.ok()) << output.err;
  const v1::WorkerReport own = Summary(output);
  EXPECT_EQ(own.jobs() + own.dropped(), 50U);
  EXPECT_FALSE(own.latency().has_p99_us());

  const v1::WorkerReport reported = ReportOf("realtime-1");
  EXPECT_EQ(reported.state(), v1::ENDED);
  EXPECT_EQ(reported.jobs(), own.jobs());
  EXPECT_EQ(reported.latency().p50_us(), own.latency().p50_us());
}

TEST_F(HostTest, EveryWorkloadRunsAndPassesItsCheck) {
  for (const std::string workload :
       {"small", "wide", "fma", "gemm", "phase", "solve", "membw", "copy", "pipeline"}) {
    const Output output =
        Run("gpuworker --class bulk --jobs 3 --warmup 0s --format json --workload " + workload);
    EXPECT_TRUE(output.exit.ok()) << output.err;
    EXPECT_EQ(Summary(output).jobs(), 3U) << workload;
  }
}

#ifndef __SANITIZE_ADDRESS__  // ASan's shadow memory would exceed any limit.
TEST_F(HostTest, AMemoryLimitCountsTheWorkloadWhateverTheSizeOfAStack) {
  const std::string membw = fmt::format(
      "/usr/bin/prlimit --stack={}: {} --class bulk --workload membw --bytes 16M "
      "--jobs 1 --warmup 0s",
      64 << 20, BuiltProgram("gpuworker").string());
  EXPECT_THAT(Run(membw + " --memory 24M").err, HasSubstr("raise --memory"));
  EXPECT_TRUE(Run(membw + " --memory 48M").exit.ok());
}
#endif

TEST_F(HostTest, AnOverloadedQueueDropsJobsAndCountsThemAsMisses) {
  const v1::WorkerReport report =
      Summary(Run("gpuworker --class realtime --workload fma --period 20us --queue 4 --jobs 2000 "
                  "--warmup 0s --format json"));
  EXPECT_GT(report.dropped(), 0U);
  EXPECT_EQ(report.jobs() + report.dropped(), 2000U);
  EXPECT_EQ(report.deadline_misses(), 2000U);
  EXPECT_EQ(report.longest_miss_streak(), 2000U);
}

TEST_F(HostTest, ASignalDrainsSendsTheLastReportAndPrintsASummary) {
  for (const int signal : {SIGINT, SIGTERM}) {
    const std::string name = "by-" + std::to_string(signal);
    Program& worker = StartWorker(name, "--class realtime --format json");
    ASSERT_TRUE(MakesProgress(name));
    const Output output = worker.Stop(signal);
    EXPECT_TRUE(output.exit.ok()) << output.err;
    EXPECT_EQ(Summary(output).jobs(), ReportOf(name).jobs());
    EXPECT_EQ(Summary(output).unfinished(), 0U);
  }
}

TEST_F(HostTest, ARefusalSaysWhatIsFreeAndWhoHoldsTheRest) {
  StartWorker("camera", "--class realtime --reserve 60%");
  const Output refused = Run("gpuworker --class realtime --reserve 50");
  EXPECT_EQ(refused.exit.code, 75);
  EXPECT_THAT(refused.err, AllOf(HasSubstr("40% is free"), HasSubstr("camera holds 60%"),
                                 HasSubstr("--reserve")));
}

TEST_F(HostTest, AShareReturnsWhenTheSupervisorIsKilled) {
  Program& worker = StartWorker("camera", "--class realtime --reserve 60%");
  const pid_t job = StatusOf("camera").job_pid();
  worker.Stop(SIGKILL);
  EXPECT_EQ(Settled(0).devices(0).reserved_sms(), 0U);
  EXPECT_FALSE(Exists(job));
  EXPECT_THAT(ReportOf("camera").failure(), HasSubstr("without a last report"));
}

TEST_F(HostTest, AShareIsHeldWhileTheJobOutlivesItsSupervisor) {
  Program& worker = StartWorker("camera", "--class realtime --reserve 60% --grace 100ms");
  const pid_t job = StatusOf("camera").job_pid();
  kill(job, SIGSTOP);
  worker.Stop(SIGKILL);
  EXPECT_EQ(Status().devices(0).reserved_sms(), 60U);
  const Output stopped = Run("gpuctl stop camera");
  EXPECT_THAT(stopped.out + stopped.err, HasSubstr("was terminated"));
  EXPECT_EQ(Status().devices(0).reserved_sms(), 0U);
}

TEST_F(HostTest, AKilledJobProcessFailsItsWorker) {
  Program& worker = StartWorker("camera", "--class realtime");
  kill(StatusOf("camera").job_pid(), SIGKILL);
  const Output output = worker.Finish();
  EXPECT_EQ(output.exit.code, 1);
  EXPECT_THAT(output.err, HasSubstr("killed by signal 9"));
  EXPECT_THAT(ReportOf("camera").failure(), HasSubstr("killed by signal 9"));
}

TEST_F(HostTest, APolicyChangeReachesRunningWorkersAndTheirReportsCarryOn) {
  StartWorker("train", "--class bulk");
  ASSERT_TRUE(MakesProgress("train"));
  EXPECT_EQ(sched_getscheduler(StatusOf("train").job_pid()), SCHED_IDLE);
  const uint64_t before = ReportOf("train").jobs();

  EXPECT_THAT(Ask<v1::PolicyChange>("policy set MPS").restarted(), Contains("train"));
  EXPECT_EQ(sched_getscheduler(Settled(1).workers(0).job_pid()), SCHED_OTHER);
  EXPECT_GE(ReportOf("train").jobs(), before);
  EXPECT_TRUE(MakesProgress("train"));
  EXPECT_EQ(Ask<v1::Report>("report").workers_size(), 1);
  EXPECT_EQ(Ask<v1::Policies>("policy").policy(), "mps");
}

TEST_F(HostTest, AfterAnUpgradeAWorkerRestartsItsJobFromTheProgramThatItBeganWith) {
  const std::filesystem::path bin = directory_ / "bin";
  std::filesystem::create_directory(bin);
  for (const char* name : {"gpuworker", "gpulane-job"})
    std::filesystem::copy_file(BuiltProgram(name), bin / name);
  Start((bin / "gpuworker").string() + " --class bulk --name train");
  const pid_t job = Settled(1).workers(0).job_pid();
  std::filesystem::remove(bin / "gpulane-job");
  std::filesystem::copy_file("/bin/false", bin / "gpulane-job");
  EXPECT_TRUE(Run("gpuctl policy set timeslice").exit.ok());
  ASSERT_TRUE(Eventually([&] { return !Exists(job); }));
  ASSERT_EQ(Settled(1).workers_size(), 1);
  EXPECT_EQ(DescribeProcess(StatusOf("train").job_pid()).value_or(ProcessInfo()).command,
            "gpulane-job");
}

TEST_F(HostTest, CpusPinsTheJob) {
  const int cpu = sched_getcpu();
  StartWorker("camera", "--class realtime --cpus " + std::to_string(cpu));
  cpu_set_t cpus = {};
  sched_getaffinity(StatusOf("camera").job_pid(), sizeof cpus, &cpus);
  EXPECT_EQ(CPU_COUNT(&cpus), 1);
  EXPECT_TRUE(CPU_ISSET(cpu, &cpus));
}

TEST_F(HostTest, FifoTakesEffectWithLockedMemoryOrSaysWhatItNeeds) {
  Program& worker = Start("gpuworker --class realtime --name camera --sched fifo --warmup 0s");
  ASSERT_TRUE(
      Eventually([&] { return !worker.Running() || StatusOf("camera").state() == v1::RUNNING; }));
  if (!worker.Running()) {
    EXPECT_THAT(worker.Finish().err, AllOf(HasSubstr("--sched fifo"), HasSubstr("ulimit")));
    return;
  }
  const pid_t job = StatusOf("camera").job_pid();
  EXPECT_EQ(sched_getscheduler(job), SCHED_FIFO);
#ifndef __SANITIZE_ADDRESS__  // ASan makes mlockall do nothing.
  EXPECT_THAT(ReadFileEnd(fmt::format("/proc/{}/status", job)),
              ::testing::ContainsRegex("VmLck:\\s+[1-9]"));
#endif
}

TEST_F(HostTest, NamesStayTextEverywhere) {
  const std::string name = "=cmd|' /C \"é,日本\" $(x) {}";
  StartWorker(name, "--class realtime");
  EXPECT_THAT(Run("gpuctl report --format csv").out,
              HasSubstr("\"'=cmd|' /C \"\"é,日本\"\" $(x) {}\""));
  EXPECT_EQ(Ask<v1::Report>("report", {"--worker", name}).workers(0).name(), name);
  EXPECT_THAT(Run("gpuworker --class bulk", {"--name", name}).err,
              HasSubstr("choose another --name"));
  EXPECT_EQ(Run("gpuworker --class bulk", {"--name", "a\x1b[2J"}).exit.code, 2);
  EXPECT_EQ(Ask<v1::Stopped>("stop", {name}).workers(0).name(), name);
}

TEST_F(HostTest, UnknownNamesAreRefusedWithWhereToLook) {
  EXPECT_THAT(Run("gpuctl stop nobody").err, HasSubstr("gpuctl status"));
  EXPECT_THAT(Run("gpuctl report --worker nobody").err, HasSubstr("no worker is named"));
  EXPECT_THAT(Run("gpuctl policy set fastest").err, HasSubstr("timeslice, mps, priority"));
  EXPECT_THAT(Run("gpuworker --class bulk --device 3").err, HasSubstr("choose from host"));
}

TEST_F(HostTest, ShutdownDrainsEveryWorkerAndLeavesNothing) {
  Program& realtime = StartWorker("camera", "--class realtime");
  Program& bulk = StartWorker("train", "--class bulk");
  EXPECT_EQ(Ask<v1::Stopped>("shutdown").workers_size(), 2);
  for (Program* program : {&realtime, &bulk, &coordinator_})
    EXPECT_TRUE(program->Finish().exit.ok());
  EXPECT_THAT(Survivors(), IsEmpty());
  EXPECT_FALSE(std::filesystem::exists(directory_ / "run/coordinator.sock"));
}

TEST_F(HostTest, AWorkerOutlivesItsCoordinator) {
  Program& worker = StartWorker("camera", "--class realtime --format json");
  coordinator_.Stop(SIGKILL);
  ASSERT_TRUE(worker.Logs("carries on"));
  const Output output = worker.Stop();
  EXPECT_TRUE(output.exit.ok());
  EXPECT_GT(Summary(output).jobs(), 0U);
  EXPECT_THAT(output.out, HasSubstr("\"cpu_figures\": true"));
}

TEST_F(HostTest, NoJobIsLostOrCountedTwiceWhenTheCoordinatorStalls) {
  Program& worker = StartWorker("camera", "--class realtime --format json");
  coordinator_.Signal(SIGSTOP);
  ASSERT_TRUE(worker.Logs("carries on"));
  coordinator_.Signal(SIGCONT);
  const uint64_t jobs = Summary(worker.Stop()).jobs();
  EXPECT_EQ(ReportOf("camera").jobs(), jobs);
}

TEST_F(HostTest, ASecondCoordinatorAtTheAddressIsRefused) {
  EXPECT_THAT(Run("gpucoordinator --device host").err, HasSubstr("already at"));
  EXPECT_EQ(Status().devices_size(), 1);
}

TEST_F(HostTest, AHundredWorkersLeaveNoProcessOrDescriptor) {
  Status();
  const auto before = coordinator_.Descriptors();
  for (int i = 0; i < 100; ++i) {
    ASSERT_TRUE(Run("gpuworker --class realtime --jobs 1 --warmup 0s").exit.ok());
  }
  // gRPC keeps an epoll descriptor or two for reuse.
  EXPECT_TRUE(Eventually([&] { return coordinator_.Descriptors() <= before + 4; }))
      << coordinator_.Descriptors() << " " << before;
  EXPECT_THAT(Survivors(), ::testing::ElementsAre(coordinator_.pid()));
}

}  // namespace
}  // namespace gpulane::testing
