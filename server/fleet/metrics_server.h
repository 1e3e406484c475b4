#pragma once

#include <memory>
#include <string>

#include "common/base/status.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace gpulane {

class Node;

// Serves /metrics over HTTP, from threads of its own, for as long as it exists.
class MetricsServer {
 public:
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& host_port,
                                                              Node& node);
  ~MetricsServer();

 private:
  MetricsServer();

  std::shared_ptr<prometheus::Collectable> source_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace gpulane
