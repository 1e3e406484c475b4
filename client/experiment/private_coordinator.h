#pragma once

#include <string>
#include <vector>

#include "client/connection.h"
#include "client/experiment/helper.h"

namespace gpulane {

// A coordinator at an address of its own, which keeps no history, and ends with this object or with
// this process.
struct PrivateCoordinator {
  Helper helper;
  Connection connection;

  // Takes gpucoordinator's flags, and returns once it listens.
  static absl::StatusOr<PrivateCoordinator> Start(const std::vector<std::string>& flags);
};

}  // namespace gpulane
