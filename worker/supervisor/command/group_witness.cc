#include "worker/supervisor/command/group_witness.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/os/wait.h"

namespace gpulane {
namespace {

// A cgroup's processes are signalled one after another.
constexpr int64_t kPatienceNs = 30 * kMillisecond;

// Only system calls, since the parent has threads.
[[noreturn]] void Watch(int reports, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // So that whoever signals gpuworker by its name or its arguments does not signal this too.
  prctl(PR_SET_NAME, "signal-witness");
  char* const arguments = program_invocation_name;
  if (environ[0] > arguments && environ[0] - arguments < 1 << 22)
    std::memset(arguments, 0, environ[0] - arguments);
  dup2(reports, 0);
  closefrom(1);
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, nullptr, &blocked);
  while (getppid() == parent) {
    const std::pair<int, int64_t> report = {sigwaitinfo(&blocked, nullptr), NowNs()};
    if (report.first > 0 && write(0, &report, sizeof report) < 0 && errno != EAGAIN) break;
  }
  _exit(0);
}

}  // namespace

GroupWitness::GroupWitness() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return;
  reports_ = UniqueFd(ends[0]);
  const UniqueFd other_end(ends[1]);
  const pid_t parent = getpid();
  // As fork, but with no signal at its end.
  pid_ = static_cast<pid_t>(syscall(SYS_clone, 0, nullptr, nullptr, nullptr, nullptr));
  if (pid_ == 0) Watch(ends[1], parent);
}

GroupWitness::~GroupWitness() {
  if (pid_ <= 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, __WALL);
}

bool GroupWitness::HasHad(int signal) {
  const int64_t now_ns = NowNs();
  return WaitUntil(
      [&] {
        for (std::pair<int, int64_t> report; read(reports_.get(), &report, sizeof report) > 0;)
          recent_.push_back(report);
        // One is kept a while, since `timeout` signals this process and then its group.
        std::erase_if(
            recent_, [&](const auto& report) { return now_ns - report.second > 10 * kPatienceNs; });
        return std::ranges::count(recent_, signal, &std::pair<int, int64_t>::first) > 0;
      },
      kPatienceNs, kMillisecond);
}

}  // namespace gpulane
