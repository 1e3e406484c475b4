#pragma once

#include <string>
#include <vector>

#include "server/node.h"

namespace gpulane {

// The devices that one evaluation holds. When it is destroyed, its workers are stopped and the
// node's policy holds there again. For one thread.
class HeldExperiment {
 public:
  // The node must outlive it.
  explicit HeldExperiment(Node& node);
  HeldExperiment(const HeldExperiment&) = delete;
  HeldExperiment& operator=(const HeldExperiment&) = delete;
  ~HeldExperiment();

  // The first step must be `begin`, which takes idle devices.
  absl::Status Take(const v1::ExperimentStep& step);
  v1::ExperimentState State() const;

 private:
  absl::Status Begin(const v1::ExperimentStep::Begin& request);
  absl::Status SetPolicy(const std::string& name);
  absl::Status SetHeadroom(const std::string& share);
  void ForgetFigures();

  Node& node_;
  const std::string token_;
  std::vector<size_t> devices_;
};

}  // namespace gpulane
