#include "client/experiment/helper.h"

#include <csignal>

#include "common/abi/clock.h"
#include "common/files.h"
#include "common/text.h"

namespace gpulane {
namespace {

constexpr int64_t kStopTimeoutNs = 60 * kSecond;

// Log lines begin with the year; the error that ends a program follows them.
std::string ErrorIn(const std::string& log) {
  std::vector<std::string> lines = Split(log, "\n");
  std::erase_if(lines, [](const std::string& line) {
    return line.find(" info: ") != std::string::npos && WholeText<int>(line.substr(0, 4));
  });
  return LastLines(Join(lines, "\n"), 20);
}

}  // namespace

absl::StatusOr<Helper> Helper::Start(std::vector<std::string> arguments) {
  UniqueFd log = MemoryFile();
  ASSIGN_OR_RETURN(ChildProcess child,
                   ChildProcess::Start({.arguments = std::move(arguments),
                                        .descriptors = {{STDERR_FILENO, log.get()}}}));
  return Helper(std::move(child), std::move(log));
}

Helper::~Helper() {
  if (!log_) return;
  AskToStop();
  child_.Wait(kStopTimeoutNs);
}

void Helper::AskToStop() const { child_.process().Signal(SIGTERM); }

absl::Status Helper::Finish() {
  const std::optional<ExitStatus> exit = child_.Wait(kStopTimeoutNs);
  if (!exit) return Failed("process {} does not end", child_.process().pid());
  if (exit->ok()) return absl::OkStatus();
  const std::string error = ErrorIn(ReadFileEnd(log_));
  if (error.empty()) return Failed("process {} {}", child_.process().pid(), exit->Describe());
  return exit->code == 2 ? Invalid("{}", error) : Failed("{}", error);
}

}  // namespace gpulane
