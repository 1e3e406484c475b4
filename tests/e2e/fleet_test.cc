// What a fleet's tools need: metrics, systemd's socket, Slurm's variables, containers, and several
// nodes at once. scripts/system-check runs the real tools.

#include <sys/un.h>

#include "common/os/wait.h"
#include "gpulane/v1/coordinator.pb.h"
#include "tests/support/fake_gpus.h"
#include "tests/support/loopback.h"

namespace gpulane::testing {
namespace {

class FleetTest : public FakeGpus {
 protected:
  std::string Scrape(const std::string& address) {
    return Run("/usr/bin/env python3 -c",
               {"import http.client as h, sys; c = h.HTTPConnection(sys.argv[1]); c.request('GET', "
                "'/metrics'); print(c.getresponse().read().decode())",
                address})
        .out;
  }
};

TEST_F(FleetTest, MetricsFollowLivingWorkersAndTheirNamesStayText) {
  const std::string address = FreeLoopbackAddress();
  StartCoordinator("--device 0 --metrics " + address);
  Program& worker = StartWorker("a\"b\\", kRealtime);
  const std::string labels = fmt::format(R"({{class="realtime",gpu="{}",worker="a\"b\\")", Uuid(0));
  EXPECT_THAT(Scrape(address),
              AllOf(HasSubstr("gpulane_grant_reserved_sms" + labels + "} 8\n"),
                    HasSubstr("gpulane_latency_seconds_bucket" + labels + ",le=\"+Inf\"}"),
                    HasSubstr(fmt::format("gpulane_mps_up{{gpu=\"{}\"}} 1\n", Uuid(0)))));
  worker.Stop();
  EXPECT_TRUE(Eventually([&] { return Scrape(address).find("worker=") == std::string::npos; }));

  const Output second = Run(fmt::format(
      "gpucoordinator --device host --address unix:{0}/b.sock --state-dir {0}/b --metrics {1}",
      directory_.string(), address));
  EXPECT_THAT(second.err, HasSubstr("port is free"));
}

TEST_F(FleetTest, NoOutputSaysThatBurstsMeetADeadline) {
  const std::string address = FreeLoopbackAddress();
  StartCoordinator("--device 0 --metrics " + address);
  Program& server = StartCommand(
      "server", "--class realtime --deadline 10m -- scripted proc open say=ready repeat=5");
  ASSERT_TRUE(MakesProgress("server"));
  const auto report = Ask<v1::Report>("report");
  for (const v1::WorkerReport& figures : {report.workers(0), report.classes(0)}) {
    EXPECT_FALSE(figures.has_deadline_misses());
    EXPECT_THAT(figures.deadline_unchecked(), HasSubstr("mark each request"));
  }
  EXPECT_THAT(Scrape(address),
              AllOf(::testing::ContainsRegex("gpulane_deadline_unchecked[{][^}]*[}] 1\n"),
                    Not(HasSubstr("gpulane_deadline_misses_total"))));
  EXPECT_THAT(Run("gpuctl top").out, HasSubstr("is NOT checked"));
  EXPECT_THAT(server.Stop().err, AllOf(HasSubstr("is NOT checked"), Not(HasSubstr("JOBS"))));
}

TEST_F(FleetTest, SystemdIsToldWhenItIsReadyAndWhenItStops) {
  const UniqueFd manager(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_un name{.sun_family = AF_UNIX};
  (environment_["NOTIFY_SOCKET"] = directory_ / "notify")
      .copy(name.sun_path, sizeof name.sun_path - 1);
  ASSERT_EQ(bind(manager.get(), reinterpret_cast<sockaddr*>(&name), sizeof name), 0);
  const auto next = [&] {
    return WaitReadable({manager.get()}, 60 * kSecond) ? fakes::Receive(manager.get()) : "";
  };
  Program& coordinator = Start("gpucoordinator --device 0");
  EXPECT_EQ(next(), "READY=1");
  const v1::DeviceStatus device = Status().devices(0);
  EXPECT_EQ(device.mps_state(), v1::MPS_READY);
  EXPECT_THAT(ReadFileEnd(fmt::format("/proc/{}/environ", device.mps_daemon_pid())),
              Not(HasSubstr("NOTIFY_SOCKET")));
  coordinator.Stop();
  EXPECT_EQ(next(), "STOPPING=1");
}

TEST_F(FleetTest, MpsIsMovedToItsCgroupOrDoesNotRun) {
  const std::string options = "--device 0 --mps-cgroup " + directory_.string();
  EXPECT_THAT(Run("gpucoordinator " + options).err, HasSubstr("cannot move MPS"));
  Switch("cgroup.procs", true);
  StartCoordinator(options);
  EXPECT_EQ(ReadFileEnd(directory_ / "cgroup.procs"),
            std::to_string(Status().devices(0).mps_daemon_pid()));
}

TEST_F(FleetTest, ASlurmJobsGpuAndShareBecomeItsGrant) {
  StartCoordinator();
  environment_["SLURM_JOB_ID"] = "7";
  environment_["CUDA_VISIBLE_DEVICES"] = "1";
  StartWorker("own", kBulk + std::string("--limit 10sm"));
  environment_["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = "50";
  environment_["SLURM_GTIDS"] = "4,5";
  EXPECT_THAT(Run("gpuworker --class bulk").err, HasSubstr("ConstrainDevices"));
  StartWorker("camera", kRealtime + std::string("--device 1"));
  StartWorker("train", kBulk + std::string("--device 1"));
  for (const char* name : {"camera", "train", "own"}) EXPECT_EQ(StatusOf(name).device(), Uuid(1));
  EXPECT_EQ(StatusOf("camera").asked().reserve(), "25%");
  EXPECT_EQ(StatusOf("train").granted().sms(), 32U);
  EXPECT_EQ(StatusOf("own").granted().sms(), 10U);

  environment_.erase("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
  environment_["CUDA_VISIBLE_DEVICES"] = "NoDevFiles";
  EXPECT_THAT(Run("gpuworker --class bulk").err, HasSubstr("this Slurm job can use no GPU"));
}

TEST_F(FleetTest, SeveralNodesMergeAndOneThatIsDownIsNamed) {
  std::string all;
  for (const std::string node : {"0", "1"}) {
    environment_["GPULANE_ADDRESS"] = "unix:" + (directory_ / (node + ".sock")).string();
    all += " --address " + environment_["GPULANE_ADDRESS"];
    StartCoordinator(fmt::format("--device {} --state-dir {}", node, (directory_ / node).string()));
    ASSERT_TRUE(
        Run(fmt::format("gpuworker --name camera {} --warmup 0s --jobs 60", kRealtime)).exit.ok());
  }
  const auto report = Ask<v1::Report>("report" + all);
  ASSERT_EQ(report.workers_size(), 2);
  EXPECT_THAT(report.workers(1).node(), HasSubstr("1.sock"));
  const v1::Distribution& merged = report.classes(0).latency();
  EXPECT_EQ(merged.count(), report.workers(0).jobs() + report.workers(1).jobs());
  EXPECT_EQ(merged.has_p99_us(), merged.count() >= 100) << "which neither node has by itself";
  EXPECT_EQ(merged.max_us(),
            std::max(report.workers(0).latency().max_us(), report.workers(1).latency().max_us()));

  const Output status = Run("gpuctl status --address unix:/nonexistent/socket" + all);
  EXPECT_EQ(status.exit.code, 1);
  EXPECT_THAT(status.out, AllOf(HasSubstr("0.sock"), HasSubstr("1.sock")));
  EXPECT_THAT(status.err, HasSubstr("/nonexistent/socket is left out"));
  EXPECT_EQ(Run("gpuctl shutdown" + all).exit.code, 2);
}

class ContainerTest : public FakeGpus {
 protected:
  static constexpr const char* kUnshare = "/usr/bin/env unshare --pid --fork --kill-child=TERM ";

  void SetUp() override {
    if (!Run(kUnshare + std::string("--mount-proc true")).exit.ok())
      GTEST_SKIP() << "this user cannot make namespaces";
  }

  // unshare passes no signal on.
  void TearDown() override {
    Run("gpuctl shutdown");
    FakeGpus::TearDown();
  }

  // Its gpuworker is process 1.
  Program& StartInside(const std::string& options) {
    return Start(fmt::format("{} --mount-proc {} {}", kUnshare, BuiltProgram("gpuworker").string(),
                             options));
  }
};

TEST_F(ContainerTest, WorkersAreKnownByOurPidsCheckedTakenOverAndStopped) {
  Program& coordinator = StartCoordinator("--device 0");
  Program& camera = StartInside(std::string("--name camera ") + kRealtime);
  Program& train =
      StartInside("--name train --class bulk -- scripted proc open launch sync say=ready repeat=1");
  const auto attached = [&] {
    const v1::Status status = Status();
    const auto& clients = status.devices(0).mps_client_pids();
    return status.devices(0).in_force() &&
           std::ranges::count(clients, StatusOf("camera").job_pid()) == 1 &&
           StatusOf("train").device_pids_size() == 1 &&
           std::ranges::count(clients, StatusOf("train").device_pids(0)) == 1;
  };
  EXPECT_TRUE(Eventually(attached));
  EXPECT_EQ(DescribeProcess(StatusOf("camera").pid())->parent, camera.pid());
  coordinator.Stop(SIGKILL);
  StartCoordinator("--device 0");
  EXPECT_TRUE(Eventually(attached));
  EXPECT_THAT(Ask<v1::Stopped>("stop camera").workers(0).failure(), IsEmpty());
  EXPECT_TRUE(camera.Finish().exit.ok());
  kill(StatusOf("train").pid(), SIGTERM);
  EXPECT_EQ(train.Finish().exit.code, 128 + SIGTERM);
}

TEST_F(ContainerTest, AStuckClientIsTerminatedByItsPidOutside) {
  StartCoordinator("--device 0");
  Program& train = StartInside(
      "--name train --class bulk --no-preload -- scripted proc open launch sync say=ready "
      "repeat=1");
  ASSERT_TRUE(
      Eventually([&] { return train.Said("ready") && StatusOf("train").device_pids_size() == 1; }));
  const pid_t client = StatusOf("train").device_pids(0);
  EXPECT_TRUE(Run("gpuctl stop train").exit.ok());
  train.Finish();
  EXPECT_THAT(MpsCommands(), HasSubstr(fmt::format("terminate_client {} {}",
                                                   Status().devices(0).mps_server_pid(), client)));
}

TEST_F(ContainerTest, OneWithTheHostsProcIsToldWhatItLacks) {
  StartCoordinator("--device host");
  // LeakSanitizer cannot find the threads in that /proc either, and would call their memory lost.
  const Output refused = Run(fmt::format("{} env LSAN_OPTIONS=detect_leaks=0 {} --class bulk",
                                         kUnshare, BuiltProgram("gpuworker").string()));
  EXPECT_THAT(refused.err, HasSubstr("a /proc of its own"));
}

}  // namespace
}  // namespace gpulane::testing
