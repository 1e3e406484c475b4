// What one user can do to another's shared memory, and to the coordinator's files.

#include <fcntl.h>

#include <algorithm>
#include <fstream>

#include "common/gate/gate_link.h"
#include "common/gate/packets.h"
#include "tests/support/other_users.h"
#include "tests/support/worker_memory.h"

namespace gpulane::testing {
namespace {

using ::testing::SizeIs;

class SharedMemoryTest : public OtherUsers {
 protected:
  // A build without CUDA has no preload library, so there a plan with a gate is never in force.
  void AwaitThree() {
    if (std::filesystem::exists(BuiltProgram("../lib/libgpulane-preload.so"))) {
      Settled(3);
      return;
    }
    EXPECT_TRUE(Eventually([&] {
      return std::ranges::count(Status().workers(), v1::RUNNING, &v1::WorkerStatus::state) == 3;
    }));
  }

  void StartThree() {
    coordinator_ = &StartCoordinator("--device host --multiuser");
    camera_ = Start(As(60001, "gpuworker --class realtime --name camera --gate on")).pid();
    train_ = Start(As(60002, "gpuworker --class bulk --name train -- sleep 60")).pid();
    other_ = Start(As(60003, "gpuworker --class bulk --name other -- sleep 60")).pid();
    AwaitThree();
    // Each has its own twice: as it made it, and as it was handed out.
    for (const pid_t pid : {camera_, train_})
      ASSERT_TRUE(Eventually([&] { return MemoryFilesOf(pid, "gpulane-figures").size() == 4; }));
  }

  // How many different files of that name the process's own user can open in this way.
  size_t CanOpen(uid_t uid, pid_t pid, const std::string& name, const std::string& how) {
    std::set<ino_t> files;
    for (const std::filesystem::path& path : MemoryFilesOf(pid, name)) {
      struct stat info = {};
      stat(path.c_str(), &info);
      const bool as_it_is = (std::filesystem::symlink_status(path).permissions() &
                             std::filesystem::perms::owner_write) != std::filesystem::perms::none;
      if (as_it_is || Run(As(uid, "/bin/sh -c"), {"exec 3" + how + path.string()}).exit.ok())
        files.insert(info.st_ino);
    }
    return files.size();
  }

  Program* coordinator_ = nullptr;
  pid_t camera_ = 0;
  pid_t train_ = 0;
  pid_t other_ = 0;
};

TEST_F(SharedMemoryTest, AWorkerCanWriteOnlyItsOwnFiguresAndBulkOnlyItsOwnLane) {
  StartThree();
  EXPECT_EQ(CanOpen(60001, camera_, "gpulane-figures", "<>"), 1U);
  EXPECT_EQ(CanOpen(60002, train_, "gpulane-figures", "<>"), 1U);
  EXPECT_EQ(CanOpen(60001, camera_, "gpulane-lane", "<>"), 2U);
  EXPECT_EQ(CanOpen(60002, train_, "gpulane-lane", "<>"), 1U);
  EXPECT_THAT(MemoryFilesOf(camera_, "gpulane-channel"), SizeIs(1));
  EXPECT_THAT(MemoryFilesOf(train_, "gpulane-channel"), SizeIs(1));
}

TEST_F(SharedMemoryTest, NobodyCanResizeIt) {
  StartThree();
  for (const pid_t pid : {camera_, train_, coordinator_->pid()}) {
    const auto files = MemoryFilesOf(pid, "gpulane-");
    EXPECT_THAT(files, Not(IsEmpty()));
    for (const std::filesystem::path& path : files) EXPECT_NE(truncate(path.c_str(), 0), 0) << path;
  }
  AwaitThree();
}

TEST_F(SharedMemoryTest, AUserWhoKnowsAnothersSessionGetsNothing) {
  StartThree();
  std::ifstream variables(fmt::format("/proc/{}/environ", StatusOf("train").job_pid()));
  std::string variable;
  while (std::getline(variables, variable, '\0') && !variable.starts_with("GPULANE_CHANNEL=")) {
  }
  const auto address = WorkerAddress::Parse(variable.substr(variable.find('=') + 1));
  ASSERT_TRUE(address.has_value());
  const auto outcome_as = [&](uid_t uid) {
    EXPECT_EQ(seteuid(uid), 0);
    const GateLink::Outcome outcome = GateLink(address.value_or(WorkerAddress())).Fetch(kSecond);
    EXPECT_EQ(seteuid(0), 0);
    return outcome;
  };
  EXPECT_EQ(outcome_as(60002), GateLink::Outcome::kLinked);
  EXPECT_EQ(outcome_as(60003), GateLink::Outcome::kWorkerHasEnded);
}

TEST_F(SharedMemoryTest, TwoUsersWorkersShareTheGateThroughARestart) {
  Program& first = StartCoordinator("--device host --multiuser");
  Start(As(60001, "gpuworker --class realtime --name camera --gate on --period 5ms"));
  Settled(1);
  first.Stop(SIGKILL);
  StartCoordinator("--device host --multiuser");
  Start(As(60002, "gpuworker --class bulk --name train --workload fma --blocks 2"));
  Settled(2);
  EXPECT_TRUE(Eventually([&] { return ReportOf("train").gated_seconds() > 0; }));
}

TEST_F(SharedMemoryTest, TheOperatorSaysWhoMayJoinAndWhoMayBeRealtime) {
  EXPECT_THAT(Run("gpucoordinator --worker-group 60001").err, HasSubstr("only with --multiuser"));
  StartCoordinator("--device host --multiuser --worker-group 60001 --realtime-group 60002");
  const auto run = [&](uid_t uid, const std::string& worker_class) {
    return Run(As(uid, "gpuworker --class " + worker_class + " -- true"));
  };
  EXPECT_TRUE(run(60001, "bulk").exit.ok());
  EXPECT_THAT(run(60001, "realtime").err, HasSubstr("group 60002, the --realtime-group"));
  EXPECT_TRUE(run(60002, "realtime").exit.ok());
  EXPECT_THAT(run(60003, "bulk").err, HasSubstr("group 60001, the --worker-group"));
  EXPECT_FALSE(Run(As(60003, "gpuctl status")).exit.ok());
  EXPECT_THAT(Events(v1::Event::REFUSED), SizeIs(2));
}

TEST_F(SharedMemoryTest, InAnOpenStateDirectoryNoFileWithContentIsReadable) {
  const std::filesystem::path state = directory_ / "open";
  ASSERT_EQ(mkdir(state.c_str(), 0755), 0);
  std::ofstream(state / "history-host.db").close();
  chmod((state / "history-host.db").c_str(), 0644);
  StartCoordinator("--device host --state-dir " + state.string());
  Run("gpuworker --class bulk --name secret -- true");
  Run("gpuctl policy set pool");
  for (const std::filesystem::path& file : FilesNamed(state, "", ""))
    EXPECT_THAT(Run(As(60001, "/bin/cat"), {file}).out, IsEmpty()) << file;
}

TEST_F(SharedMemoryTest, AReadersLocksKeepNoCoordinatorFromStarting) {
  StartCoordinator("--device host").Stop(SIGKILL);
  std::vector<UniqueFd> held;
  for (const char* name : {"run/coordinator.sock.lock", "state/gpulane/lock"}) {
    held.emplace_back(open((directory_ / name).c_str(), O_RDONLY | O_CLOEXEC));
    flock lock{.l_type = F_RDLCK};
    ASSERT_EQ(fcntl(held.back().get(), F_OFD_SETLK, &lock), 0);
  }
  StartCoordinator("--device host");
  EXPECT_THAT(Run("gpucoordinator --device host").err, HasSubstr("already at"));
}

}  // namespace
}  // namespace gpulane::testing
