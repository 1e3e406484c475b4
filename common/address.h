#pragma once

#include <filesystem>
#include <string>

#include "common/status.h"

namespace gpulane {

// Where a coordinator listens: a Unix socket.
struct Address {
  std::filesystem::path socket;

  // Reads "unix:PATH" or a bare path. Empty means $GPULANE_ADDRESS, or else the default.
  static absl::StatusOr<Address> Parse(const std::string& text);

  std::string ToString() const { return "unix:" + socket.string(); }
  // The same, escaped for gRPC, which reads it as a URI.
  std::string Target() const;
  // Whether anything accepts connections there.
  bool Answers() const;
  // A coordinator holds this lock from its start, which is before it listens.
  std::filesystem::path LockPath() const { return socket.string() + ".lock"; }
};

// Waits until a coordinator listens: for `patience_ns`, and for much longer while one is starting.
// Returns Unavailable if there is none.
absl::Status AwaitCoordinator(const Address& address, int64_t patience_ns);

}  // namespace gpulane
