#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <list>
#include <string>
#include <vector>

#include "common/os/child_process.h"
#include "gpulane/v1/evaluation.pb.h"
#include "gpulane/v1/events.pb.h"
#include "gpulane/v1/status.pb.h"

namespace gpulane::testing {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// Waits for a condition, for far longer than it should take.
[[nodiscard]] bool Eventually(const std::function<bool()>& condition);

bool Exists(pid_t pid);

// The path of one of the build's programs. An absolute path stays as it is.
std::filesystem::path BuiltProgram(const std::string& name);

void ParseJson(const std::string& json, google::protobuf::Message& message);

// What a worker with --format json has printed as it ended.
v1::WorkerReport Summary(const Output& output);

// A program that a test has started.
struct Program {
  ChildProcess child;
  UniqueFd out;
  UniqueFd err;
  bool coordinator = false;

  pid_t pid() const { return child.process().pid(); }
  bool Running() const { return child.process().Alive(); }
  void Signal(int signal) const { child.process().Signal(signal); }
  std::string Log() const;
  // On its standard output.
  bool Said(const std::string& text) const;
  // Waits for the text in its log.
  [[nodiscard]] bool Logs(const std::string& text) const;
  size_t Descriptors() const;
  // Waits for it to end by itself.
  Output Finish();
  Output Stop(int signal = SIGTERM);
};

// Runs the real programs with directories, and so an address, of the test's own. Whatever is still
// running at the end is stopped.
class Sandbox : public ::testing::Test {
 protected:
  Sandbox();
  void TearDown() override;

  // The words of `command` are split at spaces; those of `more` are not.
  Program& Start(const std::string& command, const std::vector<std::string>& more = {});
  Output Run(const std::string& command, const std::vector<std::string>& more = {});
  // Returns once it is listening.
  Program& StartCoordinator(const std::string& options = "");
  // Returns once it is past warm-up.
  Program& StartWorker(const std::string& name, const std::string& options);

  // Runs a gpuctl command that must succeed.
  template <typename Result>
  Result Ask(const std::string& command, const std::vector<std::string>& more = {}) {
    const Output output = Run("gpuctl --format json " + command, more);
    EXPECT_TRUE(output.exit.ok()) << command << ": " << output.err;
    Result result;
    ParseJson(output.out, result);
    return result;
  }
  v1::Status Status() { return Ask<v1::Status>("status"); }
  // Empty if there is no such worker.
  v1::WorkerStatus StatusOf(const std::string& name);
  v1::WorkerReport ReportOf(const std::string& name);
  // The texts of the events of this kind.
  std::vector<std::string> Events(v1::Event::Kind kind);
  // Waits until this many workers run and every device's plan is in force.
  v1::Status Settled(int workers);
  // Waits until the worker has reported more jobs than it has now.
  [[nodiscard]] bool MakesProgress(const std::string& name);
  // Returns whether programs can be run as other users.
  bool LetOthersIn();
  // The processes that this test has started, directly or not, and that still exist.
  std::vector<pid_t> Survivors() const;

  std::filesystem::path directory_;
  Environment environment_;

 private:
  std::string ReportedFailures();

  std::list<Program> programs_;
};

}  // namespace gpulane::testing
