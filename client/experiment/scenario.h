#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/abi/clock.h"
#include "common/status.h"

namespace gpulane {

// One worker of an evaluation.
struct Participant {
  std::string name;
  bool realtime = false;
  // gpuworker's options, beginning with --workload.
  std::vector<std::string> options;
  // The name of the first participant with the same options. Its figures alone are the baseline.
  std::string kind;
};

struct Scenario {
  // As typed: a workload's name, then gpuworker's options.
  std::vector<std::string> realtime;
  std::vector<std::string> bulk;
  std::vector<std::string> policies;  // Empty for all.
  std::string device;
  int64_t duration_ns = 5 * kSecond;
  uint32_t repeats = 1;
  bool bulk_first = false;
  bool force = false;
};

// Realtime ones first.
absl::StatusOr<std::vector<Participant>> ParticipantsOf(const Scenario& scenario);

// The start of the command that runs it.
std::vector<std::string> WorkerCommand(const Participant& participant);

// Has gpuworker check the options, so that a slip shows before anything is measured.
absl::Status CheckOptions(const Participant& participant);

}  // namespace gpulane
