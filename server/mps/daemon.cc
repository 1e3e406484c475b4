#include "server/mps/daemon.h"

#include <fcntl.h>

#include <csignal>

#include "common/files.h"
#include "common/mps_programs.h"
#include "common/text.h"
#include "common/wait.h"

namespace gpulane {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMultiuserFlag = "-multiuser-server";
constexpr int64_t kStartTimeoutNs = 10 * kSecond;
constexpr int64_t kExitTimeoutNs = 5 * kSecond;

// A record is one line: this heading with the format's version, then pid, start time, boot id.
constexpr std::string_view kRecordHeading = "gpulane-mps-daemon/1";

fs::path RecordPath(const MpsDirectories& directories, const char* of = "daemon") {
  return fmt::format("{}.{}", directories.pipes.string(), of);
}

absl::Status WriteRecord(const fs::path& path, const Process& process) {
  const ProcessIdentity identity = DescribeProcess(process.pid()).value_or(ProcessInfo()).identity;
  return WriteFile(path, fmt::format("{} {} {} {}\n", kRecordHeading, identity.pid,
                                     identity.start_ticks, identity.boot_id));
}

absl::StatusOr<Process> ReadRecord(const fs::path& path) {
  const std::vector<std::string> fields = Split(ReadFileEnd(path), " \n");
  if (fields.empty()) return Process::Ended(0);
  if (fields.size() != 4 || fields[0] != kRecordHeading) {
    return Failed(
        "{} is damaged or from a newer gpulane; if no MPS daemon of gpulane's is running, remove "
        "it",
        path.string());
  }
  const pid_t pid = WholeText<pid_t>(fields[1]).value_or(0);
  return Process::Open(ProcessIdentity{pid, WholeText<uint64_t>(fields[2]).value_or(0), fields[3]})
      .value_or(Process::Ended(pid));
}

absl::Status PrepareDirectories(const MpsDirectories& directories, bool multiuser) {
  if (directories.pipes.string().size() > kLongestPipePath) {
    return Failed(
        "MPS cannot use {}, which is longer than {} bytes; set GPULANE_RUNTIME_DIR to a shorter "
        "path",
        directories.pipes.string(), kLongestPipePath);
  }
  RETURN_IF_ERROR(MakePrivateDirectory(directories.pipes, /*searchable=*/multiuser));
  return MakePrivateDirectory(directories.logs);
}

// Keeps one earlier copy, so that an error shows this daemon's lines and the logs stay small.
void RotateLogs(const fs::path& logs) {
  for (const char* name : {"control.log", "server.log"}) {
    std::error_code ignored;
    fs::rename(logs / name, (logs / name).concat(".1"), ignored);
  }
}

bool End(const Process& process) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    process.Signal(signal);
    if (process.WaitForExit(kExitTimeoutNs)) return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MpsDaemon>> MpsDaemon::Adopt(const MpsDirectories& directories) {
  ASSIGN_OR_RETURN(Process process, ReadRecord(RecordPath(directories)));
  ASSIGN_OR_RETURN(Process server, ReadRecord(RecordPath(directories, "server")));
  if (!process.Alive() && !server.Alive()) return nullptr;
  ASSIGN_OR_RETURN(const fs::path program, FindMpsProgram(kMpsControl));
  std::unique_ptr<MpsDaemon> daemon(
      new MpsDaemon(MpsControl(program, directories.pipes), directories, std::move(process)));
  daemon->server_ = std::move(server);
  return daemon;
}

bool MpsDaemon::multiuser() const {
  return ReadFileEnd(fmt::format("/proc/{}/cmdline", process_.pid())).find(kMultiuserFlag) !=
         std::string::npos;
}

absl::StatusOr<bool> MpsDaemon::RenewRecords() const {
  std::error_code ignored;
  if (!process_.Alive() || fs::exists(RecordPath(directories_), ignored)) return false;
  RETURN_IF_ERROR(WriteRecord(RecordPath(directories_), process_));
  if (ServerAlive()) RETURN_IF_ERROR(WriteRecord(RecordPath(directories_, "server"), *server_));
  return true;
}

absl::StatusOr<std::unique_ptr<MpsDaemon>> MpsDaemon::Start(const MpsDirectories& directories,
                                                            const std::string& gpu_uuid,
                                                            bool multiuser) {
  ASSIGN_OR_RETURN(const fs::path program, FindMpsProgram(kMpsControl));
  RETURN_IF_ERROR(PrepareDirectories(directories, multiuser));
  const MpsControl control(program, directories.pipes);
  // Sockets outlive a daemon, so only an answer shows that there is one.
  if (!absl::IsUnavailable(control.Servers().status())) {
    return Failed(
        "an MPS daemon that gpulane did not start is using {}; stop it, or set "
        "GPULANE_RUNTIME_DIR to another directory",
        directories.pipes.string());
  }

  RotateLogs(directories.logs);
  const fs::path log_path = directories.logs / "control.log";
  const UniqueFd log(open(log_path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!log) return Failed("cannot write {}: {}", log_path.string(), ErrnoText());
  // In the foreground (-f) it stays our child, with a known pid, and logs to stdout. It looks for
  // nvidia-cuda-mps-server on PATH, and Debian puts that in sbin.
  std::vector<std::string> arguments = {program, "-f"};
  if (multiuser) arguments.emplace_back(kMultiuserFlag);
  const std::string path =
      fmt::format("{}:{}:/usr/sbin:/sbin", program.parent_path().string(), Variable("PATH"));
  ASSIGN_OR_RETURN(
      ChildProcess child,
      ChildProcess::Start(
          {.arguments = arguments,
           .environment = CudaEnvironment({{"CUDA_VISIBLE_DEVICES", gpu_uuid},
                                           {"CUDA_MPS_PIPE_DIRECTORY", directories.pipes},
                                           {"CUDA_MPS_LOG_DIRECTORY", directories.logs},
                                           {"PATH", path}}),
           .descriptors = {{STDOUT_FILENO, log.get()}, {STDERR_FILENO, log.get()}}}));

  std::unique_ptr<MpsDaemon> daemon(
      new MpsDaemon(control, directories, child.process().Duplicate()));
  daemon->child_ = std::move(child);
  if (const absl::Status ready = daemon->AwaitReady(); !ready.ok()) {
    daemon->Stop().IgnoreError();
    return Failed("{}{}", Message(ready), daemon->EndOfLogs());
  }
  return daemon;
}

absl::Status MpsDaemon::AwaitReady() {
  RETURN_IF_ERROR(WriteRecord(RecordPath(directories_), process_));
  WaitUntil([&] { return !process_.Alive() || control_.Servers().ok(); }, kStartTimeoutNs);
  if (const std::optional<ExitStatus> exit = child_->Wait(0)) {
    return Failed("the MPS daemon {} as it started", exit->Describe());
  }
  return control_.AllowAllThreads();
}

absl::StatusOr<MpsDaemon::Census> MpsDaemon::TakeCensus() {
  if (!process_.Alive()) return Failed("the MPS daemon (pid {}) has died", process_.pid());
  ASSIGN_OR_RETURN(const std::vector<pid_t> servers, control_.Servers());
  if (servers.empty()) return Census();
  // A daemon has one server at a time.
  Census census{.server = servers[0]};
  if (!server_ || server_->pid() != census.server) {
    absl::StatusOr<Process> server = Process::Open(census.server);
    if (server.ok()) {
      server_ = *std::move(server);
      // Only so that a server which outlives both its daemon and this process is not left behind.
      WriteRecord(RecordPath(directories_, "server"), *server_).IgnoreError();
    }
  }
  ASSIGN_OR_RETURN(census.fault, control_.InFault(census.server));
  ASSIGN_OR_RETURN(census.clients, control_.Clients(census.server));
  return census;
}

absl::Status MpsDaemon::Stop(bool hung) {
  if (hung) process_.Signal(SIGKILL);
  const bool quit = !hung && process_.Alive() && control_.Quit().ok();
  const int64_t patience_ns = quit ? kExitTimeoutNs : 0;
  if (!process_.WaitForExit(patience_ns) && !End(process_)) {
    return Failed("the MPS daemon (pid {}) will not end", process_.pid());
  }
  if (server_ && !server_->WaitForExit(patience_ns) && !End(*server_)) {
    return Failed("the MPS server (pid {}) will not end; see dmesg", server_->pid());
  }
  std::error_code ignored;
  fs::remove_all(directories_.pipes, ignored);
  for (const char* of : {"daemon", "server"}) fs::remove(RecordPath(directories_, of), ignored);
  return absl::OkStatus();
}

std::string MpsDaemon::EndOfLogs() const {
  std::string text;
  for (const char* name : {"control.log", "server.log"}) {
    const fs::path path = directories_.logs / name;
    const std::string lines = LastLines(ReadFileEnd(path), 6);
    if (!lines.empty()) text += fmt::format("\nThe end of {}:\n{}", path.string(), lines);
  }
  return text;
}

}  // namespace gpulane
