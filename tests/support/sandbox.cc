#include "tests/support/sandbox.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/os/files.h"
#include "common/os/wait.h"
#include "tests/support/other_users.h"

namespace gpulane::testing {
namespace {

constexpr int64_t kPatienceNs = 30 * kSecond;

// Found before any test runs. In a chroot, /proc/self/exe gives a path from outside it once a test
// has a mount namespace of its own.
const std::filesystem::path kProgramsDirectory = SiblingProgram("");

// The programs run in sessions of their own, so a signal that ends the test has to be passed on.
std::list<Program>* running_programs = nullptr;

void StopProgramsAndDie(int signal) {
  if (running_programs != nullptr) {
    for (const Program& program : *running_programs) program.Signal(SIGTERM);
  }
  std::signal(signal, SIG_DFL);
  raise(signal);
}

std::string CommandLines(const std::vector<pid_t>& pids) {
  std::string lines;
  for (const pid_t pid : pids)
    lines += fmt::format("\n{}: {}", pid, ReadFileEnd(fmt::format("/proc/{}/cmdline", pid)));
  std::ranges::replace(lines, '\0', ' ');
  return lines;
}

template <typename Items>
auto Find(const Items& items, const std::string& name) {
  typename Items::value_type found;
  for (const auto& item : items) {
    if (item.name() == name) found = item;
  }
  return found;
}

}  // namespace

bool Eventually(const std::function<bool()>& condition) {
  // A test that has failed already should not go on to wait in vain many times.
  return WaitUntil(condition, ::testing::Test::HasFailure() ? 2 * kSecond : kPatienceNs,
                   20 * kMillisecond);
}

bool Exists(pid_t pid) { return DescribeProcess(pid).has_value(); }

std::filesystem::path BuiltProgram(const std::string& name) { return kProgramsDirectory / name; }

void ParseJson(const std::string& json, google::protobuf::Message& message) {
  EXPECT_TRUE(google::protobuf::util::JsonStringToMessage(json, &message).ok()) << json;
}

v1::WorkerReport Summary(const Output& output) {
  v1::Report report;
  ParseJson(output.out, report);
  return report.workers().empty() ? v1::WorkerReport() : report.workers(0);
}

bool Program::Logs(const std::string& text) const {
  return Eventually([&] { return Log().find(text) != std::string::npos; });
}

size_t Program::Descriptors() const {
  std::error_code ignored;
  return std::distance(
      std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid()), ignored), {});
}

std::string Program::Log() const { return ReadFileEnd(err); }

bool Program::Said(const std::string& text) const {
  return ReadFileEnd(out).find(text) != std::string::npos;
}

Output Program::Finish() {
  const std::optional<ExitStatus> exit = child.Wait(kPatienceNs);
  EXPECT_TRUE(exit.has_value()) << "process " << pid() << " does not end: " << Log();
  return {exit.value_or(ExitStatus{.code = -1}), ReadFileEnd(out), Log()};
}

Output Program::Stop(int signal) {
  Signal(signal);
  return Finish();
}

Sandbox::Sandbox() : environment_(CudaEnvironment({})) {
  running_programs = &programs_;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, StopProgramsAndDie);
  // Short, because socket paths must be.
  std::string pattern = "/tmp/gpulane-test-XXXXXX";
  directory_ = mkdtemp(pattern.data());
  environment_.erase("GPULANE_ADDRESS");
  environment_["GPULANE_RUNTIME_DIR"] = directory_ / "run";
  environment_["XDG_STATE_HOME"] = directory_ / "state";
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    environment_["CUDA_VISIBLE_DEVICES"] = visible;
  }
}

void Sandbox::TearDown() {
  // Coordinators go last, or they would leave MPS running for the workers.
  programs_.sort([](const Program& one, const Program& other) {
    return one.coordinator && !other.coordinator;
  });
  for (auto program = programs_.rbegin(); program != programs_.rend(); ++program) {
    program->Signal(SIGCONT);
    program->Stop();
    if (HasFailure())
      std::printf("-- process %d said:\n%s", program->pid(), program->Log().c_str());
  }
  EXPECT_TRUE(Eventually([&] { return Survivors().empty(); }))
      << "processes were left running:" << CommandLines(Survivors());
  running_programs = nullptr;
  // What the host device's workers have left for a next coordinator.
  const size_t gate = std::hash<std::string>()(directory_ / "run/coordinator.sock");
  for (const auto& file :
       FilesNamed("/dev/shm", fmt::format("gpulane-{}-host-{:x}-", geteuid(), gate), ".last"))
    unlink(file.c_str());
  std::filesystem::remove_all(directory_);
}

Program& Sandbox::Start(const std::string& command, const std::vector<std::string>& more) {
  Launch launch{.arguments = Split(command, " "), .environment = environment_};
  launch.arguments[0] = BuiltProgram(launch.arguments[0]);
  launch.arguments.insert(launch.arguments.end(), more.begin(), more.end());
  UniqueFd out = MemoryFile();
  UniqueFd err = MemoryFile();
  launch.descriptors = {{STDOUT_FILENO, out.get()}, {STDERR_FILENO, err.get()}};
  return programs_.emplace_back(ChildProcess::Start(launch).value(), std::move(out), std::move(err),
                                command.starts_with("gpucoordinator"));
}

Output Sandbox::Run(const std::string& command, const std::vector<std::string>& more) {
  Program& program = Start(command, more);
  Output output = program.Finish();
  if (!program.Running()) programs_.pop_back();
  return output;
}

Program& Sandbox::StartCoordinator(const std::string& options) {
  Program& coordinator = Start("gpucoordinator " + options);
  EXPECT_TRUE(Eventually([&] {
    return coordinator.Log().find("ready at") != std::string::npos || !coordinator.Running();
  }));
  EXPECT_TRUE(coordinator.Running()) << coordinator.Log();
  return coordinator;
}

Program& Sandbox::StartWorker(const std::string& name, const std::string& options) {
  Program& worker = Start("gpuworker --warmup 0s " + options, {"--name", name});
  EXPECT_TRUE(
      Eventually([&] { return !worker.Running() || StatusOf(name).state() == v1::RUNNING; }));
  EXPECT_TRUE(worker.Running()) << worker.Log();
  return worker;
}

v1::WorkerStatus Sandbox::StatusOf(const std::string& name) {
  return Find(Status().workers(), name);
}

v1::WorkerReport Sandbox::ReportOf(const std::string& name) {
  return Find(Ask<v1::Report>("report").workers(), name);
}

std::vector<std::string> Sandbox::Events(v1::Event::Kind kind) {
  std::vector<std::string> texts;
  const auto found = Ask<v1::Events>("events");
  for (const v1::Event& event : found.events()) {
    if (event.kind() == kind) texts.push_back(event.text());
  }
  return texts;
}

v1::Status Sandbox::Settled(int workers) {
  v1::Status status;
  std::string failures;
  const bool settled = Eventually([&] {
    status = Status();
    if (status.workers_size() < workers) failures = ReportedFailures();
    if (!failures.empty()) return true;
    return status.workers_size() == workers &&
           std::ranges::count(status.workers(), v1::RUNNING, &v1::WorkerStatus::state) == workers &&
           std::ranges::all_of(status.devices(), &v1::DeviceStatus::in_force);
  });
  EXPECT_TRUE(settled && failures.empty()) << failures << status.DebugString();
  return status;
}

std::string Sandbox::ReportedFailures() {
  const auto report = Ask<v1::Report>("report");
  std::string failures;
  for (const v1::WorkerReport& worker : report.workers()) failures += worker.failure();
  return failures;
}

bool Sandbox::MakesProgress(const std::string& name) {
  // Twice, because the first figures to arrive may be from before the call.
  return std::ranges::all_of(std::array{1, 2}, [&](int /*turn*/) {
    const uint64_t jobs = ReportOf(name).jobs();
    return Eventually([&] { return ReportOf(name).jobs() > jobs; });
  });
}

bool Sandbox::LetOthersIn() {
  namespace fs = std::filesystem;
  fs::permissions(directory_, fs::perms::group_exec | fs::perms::others_exec,
                  fs::perm_options::add);
  // By way of env, since setpriv itself still has root's right to read any directory.
  return Run(As(60001, "/usr/bin/env ") + BuiltProgram("gpuctl").string() + " --version").exit.ok();
}

std::vector<pid_t> Sandbox::Survivors() const {
  std::vector<pid_t> pids;
  const std::string mark = "XDG_STATE_HOME=" + environment_.at("XDG_STATE_HOME");
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::optional<pid_t> pid = WholeText<pid_t>(entry.path().filename().string());
    if (pid && ReadFileEnd(entry.path() / "environ").find(mark) != std::string::npos) {
      pids.push_back(*pid);
    }
  }
  return pids;
}

}  // namespace gpulane::testing
