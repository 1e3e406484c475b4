#pragma once

#include "common/cli/command_line.h"
#include "server/rpc/rpc_server.h"

namespace gpulane {

struct CoordinatorOptions {
  Node::Options node;
  RpcServer::Options rpc;
  std::string state_directory;
  std::string listen;
  std::string metrics;
  // The gpuctl whose private coordinator this is.
  pid_t owner = 0;
  bool check_only = false;
};

// Adds gpucoordinator's flags, which write into `options`.
void AddCoordinatorFlags(CommandLine& flags, CoordinatorOptions& options);

// After parsing: fills in the defaults, and refuses flags that do not go together.
absl::Status CompleteCoordinatorOptions(const CommandLine& flags, CoordinatorOptions& options);

// One line for each, for --check.
std::string DescribeOptions(const CoordinatorOptions& options);

}  // namespace gpulane
