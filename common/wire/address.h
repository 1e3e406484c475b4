#pragma once

#include <filesystem>
#include <string>

#include "common/base/status.h"
#include "common/os/unique_fd.h"

namespace gpulane {

// PEM files for mutual TLS.
struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string authority;
};

// Where a coordinator listens: a Unix socket or, for gpuctl alone, a TCP port.
struct Address {
  std::filesystem::path socket;
  std::string host_port;  // In place of the socket.
  TlsFiles tls;           // With `host_port`: the files' contents.

  // Reads "unix:PATH", a bare path, or "HOST:PORT", which needs the paths in `tls`. Empty means
  // $GPULANE_ADDRESS, or else the default.
  static absl::StatusOr<Address> Parse(const std::string& text, const TlsFiles& tls = {});
  // The same, for what can only be done on the coordinator's node.
  static absl::StatusOr<Address> ParseSocket(const std::string& text);

  bool tcp() const { return !host_port.empty(); }
  std::string ToString() const { return tcp() ? host_port : "unix:" + socket.string(); }
  // The same, escaped for gRPC, which reads it as a URI.
  std::string Target() const;
  // Whether anything accepts connections at the socket.
  bool Answers() const;
  // A coordinator holds this lock from its start, which is before it listens.
  std::filesystem::path LockPath() const { return socket.string() + ".lock"; }
};

// Waits until a coordinator listens: for `patience_ns`, and for much longer while one is starting.
// Returns Unavailable if there is none.
absl::Status AwaitCoordinator(const Address& address, int64_t patience_ns);

// The default path is predictable, and a worker runs with the variables that it is sent. So it
// takes orders only from its own user's coordinator, or root's.
absl::StatusOr<UniqueFd> ConnectAsWorker(const Address& address);

}  // namespace gpulane
