#pragma once

#include <memory>
#include <optional>

#include "server/node.h"
#include "server/rpc/listener.h"

namespace gpulane {

// Serves gpulane.v1, health and reflection. Destroying it cancels open streams, waits for their
// handlers, and removes the socket.
class RpcServer {
 public:
  struct Options {
    Address socket;
    std::optional<Address> tcp;
    AccessRules access;
  };

  // `shut_down` rings when a Shutdown call has succeeded. All arguments must outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const Options& options, HeldLock& claim,
                                                          Node& node, const Doorbell& shut_down);
  virtual ~RpcServer() = default;
};

}  // namespace gpulane
