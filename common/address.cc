#include "common/address.h"

#include <absl/strings/ascii.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/environment.h"
#include "common/file_lock.h"
#include "common/files.h"
#include "common/text.h"
#include "common/wait.h"

namespace gpulane {
namespace {

// Finding the GPUs and checking MPS takes seconds, and more on a node with many.
constexpr int64_t kLongestStartNs = 120 * kSecond;

// Returns 0 or an error number.
int TryConnect(const Address& address) {
  sockaddr_un name{.sun_family = AF_UNIX};
  address.socket.string().copy(name.sun_path, sizeof name.sun_path - 1);
  const UniqueFd connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (connect(connection.get(), reinterpret_cast<sockaddr*>(&name), sizeof name) != 0) return errno;
  // The default path is predictable, and a worker runs with the variables that it is sent.
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return geteuid() == 0 || peer.uid == 0 || peer.uid == geteuid() ? 0 : EACCES;
}

uid_t OwnerOf(std::filesystem::path path) {
  struct stat info = {};
  while (stat(path.c_str(), &info) != 0 && path.has_relative_path()) path = path.parent_path();
  return info.st_uid;
}

}  // namespace

absl::StatusOr<Address> Address::Parse(const std::string& text) {
  std::string path = Trim(text.empty() ? Variable("GPULANE_ADDRESS") : text);
  if (path.empty()) path = RuntimeDirectory() / "coordinator.sock";
  if (Fold(path).starts_with("unix:")) {
    path = Trim(path.substr(path.find(':') + 1));
  } else if (path.find('/') == std::string::npos || path.find("://") != std::string::npos) {
    return Invalid(
        "the address \"{}\" is not a Unix socket, and this version has no TCP transport; write "
        "unix:PATH (from another machine, forward the socket with ssh -L)",
        Printable(path));
  }
  if (path.empty()) return Invalid("the address has no path; write it like unix:/tmp/gpulane.sock");
  Address address{std::filesystem::absolute(path).lexically_normal()};
  constexpr size_t kLongest = sizeof(sockaddr_un::sun_path) - 1;
  if (address.socket.string().size() > kLongest) {
    return Invalid("the socket path {} is longer than the {} bytes allowed; choose a shorter one",
                   Printable(address.socket.string()), kLongest);
  }
  return address;
}

std::string Address::Target() const {
  std::string target = "unix:";
  for (const char c : socket.string()) {
    const bool plain = absl::ascii_isalnum(c) || c == '/' || c == '.' || c == '-' || c == '_';
    target += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return target;
}

bool Address::Answers() const { return TryConnect(*this) == 0; }

absl::Status AwaitCoordinator(const Address& address, int64_t patience_ns) {
  const int64_t patience_ends = NowNs() + patience_ns;
  int error = 0;
  WaitUntil(
      [&] {
        error = TryConnect(address);
        return error == 0 || error == EACCES ||
               (NowNs() >= patience_ends && !IsLocked(address.LockPath()));
      },
      kLongestStartNs);
  if (error == 0) return absl::OkStatus();
  if (error == EACCES) {
    return Failed(
        "{} belongs to uid {}, and this is uid {}; a coordinator and its MPS daemons serve one "
        "user, so run this as that user",
        address.ToString(), OwnerOf(address.socket), geteuid());
  }
  return Unreachable(
      "no coordinator is listening at {}; start one with `gpucoordinator`, or name its address "
      "with --address or GPULANE_ADDRESS",
      address.ToString());
}

}  // namespace gpulane
