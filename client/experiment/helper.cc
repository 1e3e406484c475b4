#include "client/experiment/helper.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "common/abi/clock.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace gpulane {
namespace {

constexpr int64_t kExitTimeoutNs = 60 * kSecond;
constexpr off_t kKeptBytes = 64 << 10;

// Log lines begin with the year; the error that ends a program follows them.
std::string ErrorIn(const std::string& log) {
  std::vector<std::string> lines = Split(log, "\n");
  std::erase_if(lines, [](const std::string& line) {
    return line.find(" info: ") != std::string::npos && WholeText<int>(line.substr(0, 4));
  });
  std::ranges::transform(lines, lines.begin(), Printable);
  return LastLines(Join(lines, "\n"), 20);
}

}  // namespace

absl::StatusOr<Helper> Helper::Start(Launch launch) {
  UniqueFd log = MemoryFile();
  fcntl(log.get(), F_SETFL, O_APPEND);
  launch.descriptors[STDOUT_FILENO] = launch.descriptors[STDERR_FILENO] = log.get();
  ASSIGN_OR_RETURN(ChildProcess child, ChildProcess::Start(launch));
  return Helper(std::move(child), std::move(log));
}

absl::StatusOr<Helper> Helper::StartUsers(Launch launch) {
  // The shell reads only this. The user's words pass through it, and through env, as they are.
  // The guard inherits its trap, because the group may be signalled before the guard first runs.
  constexpr const char* kGuarded =
      R"(trap '' TERM; (read -r _ <&3; kill -KILL 0) & trap - TERM; exec env -- "$@" 3<&-)";
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return Failed("cannot make a pipe: {}", ErrnoText());
  const UniqueFd watched(ends[0]);
  UniqueFd lifeline(ends[1]);
  launch.descriptors[3] = watched.get();
  launch.arguments.insert(launch.arguments.begin(), {"/bin/sh", "-c", kGuarded, "sh"});
  ASSIGN_OR_RETURN(Helper helper, Start(std::move(launch)));
  helper.lifeline_ = std::move(lifeline);
  return helper;
}

Helper::~Helper() {
  if (!log_) return;
  if (!lifeline_) {
    AskToStop();
    child_.Wait(kExitTimeoutNs);
  } else if (Running()) {
    kill(-child_.process().pid(), SIGTERM);
    if (!child_.Wait(2 * kSecond)) child_.Kill();
  }
}

void Helper::AskToStop() const { child_.process().Signal(SIGTERM); }

std::string Helper::TakeOutput() {
  const bool running = Running();
  struct stat file = {};
  fstat(log_.get(), &file);
  std::string text(std::max<off_t>(0, file.st_size - taken_), '\0');
  text.resize(std::max<ssize_t>(0, pread(log_.get(), text.data(), text.size(), taken_)));
  const size_t whole = text.find_last_of("\r\n") + 1;
  if (running && text.size() - whole < kKeptBytes) text.resize(whole);
  taken_ += static_cast<off_t>(text.size());
  if (taken_ > kKeptBytes)
    fallocate(log_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, taken_ - kKeptBytes);
  return text;
}

bool Helper::NotFound() {
  const std::optional<ExitStatus> exit = child_.Wait(0);
  return exit && (exit->code == 126 || exit->code == 127);
}

absl::Status Helper::Finish() {
  const std::optional<ExitStatus> exit = child_.Wait(kExitTimeoutNs);
  if (!exit) return Failed("process {} does not end", child_.process().pid());
  if (exit->ok()) return absl::OkStatus();
  const std::string error = ErrorIn(ReadFileEnd(log_));
  if (error.empty()) return Failed("it {}", exit->Describe());
  return exit->code == 2 ? Invalid("{}", error) : Failed("{}", error);
}

}  // namespace gpulane
