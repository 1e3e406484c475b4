#pragma once

#include <memory>

#include "common/address.h"
#include "common/wait.h"
#include "server/node.h"

namespace gpulane {

// Serves gpulane.v1, health and reflection on a socket that only its owner can use. Destroying it
// cancels open streams, waits for their handlers, and removes the socket.
class RpcServer {
 public:
  // `shut_down` rings when a Shutdown call has succeeded. It and the node must outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const Address& address, Node& node,
                                                          const Doorbell& shut_down);
  virtual ~RpcServer() = default;
};

// Makes this process the only coordinator at the address, for as long as the descriptor is open.
absl::StatusOr<UniqueFd> ClaimAddress(const Address& address);

}  // namespace gpulane
