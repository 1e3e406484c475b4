#include "common/wire/address.h"

#include <absl/strings/ascii.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/base/text.h"
#include "common/os/environment.h"
#include "common/os/file_lock.h"
#include "common/os/files.h"
#include "common/os/wait.h"

namespace gpulane {
namespace {

// Finding the GPUs and checking MPS takes seconds, and more on a node with many.
constexpr int64_t kLongestStartNs = 120 * kSecond;

// Returns 0 or an error number.
int Connect(const Address& address, UniqueFd& connection) {
  sockaddr_un name{.sun_family = AF_UNIX};
  address.socket.string().copy(name.sun_path, sizeof name.sun_path - 1);
  connection = UniqueFd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  return connect(connection.get(), reinterpret_cast<sockaddr*>(&name), sizeof name) == 0 ? 0
                                                                                         : errno;
}

int TryConnect(const Address& address) {
  UniqueFd connection;
  return Connect(address, connection);
}

absl::StatusOr<std::string> ReadPem(const char* flag, const std::string& given,
                                    const char* variable, std::string_view holds) {
  const std::string path = given.empty() ? Variable(variable) : given;
  if (path.empty()) {
    return Invalid("TCP needs mutual TLS, and {} (or {}) is missing; on this node, use unix:PATH",
                   flag, variable);
  }
  absl::StatusOr<std::string> pem = ReadFile(path, 1 << 20);
  if (!pem.ok()) return Invalid("{}: {}", flag, Message(pem.status()));
  if (pem->find(fmt::format("{}-----", holds)) != std::string::npos) return pem;
  return Invalid("{}: {} holds no {} in PEM form; check that the files are not swapped", flag, path,
                 holds);
}

absl::StatusOr<Address> ParseTcp(const std::string& text, const TlsFiles& paths) {
  const size_t colon = text.rfind(':');
  const auto port =
      colon == std::string::npos ? std::nullopt : WholeText<uint16_t>(text.substr(colon + 1));
  if (!port || *port == 0 || colon == 0 || text.find_first_of("/ ?#%") != std::string::npos) {
    return Invalid("\"{}\" is not an address; write unix:PATH, or HOST:PORT", Printable(text));
  }
  Address address{.host_port = text};
  ASSIGN_OR_RETURN(address.tls.certificate,
                   ReadPem("--tls-cert", paths.certificate, "GPULANE_TLS_CERT", "CERTIFICATE"));
  ASSIGN_OR_RETURN(address.tls.key,
                   ReadPem("--tls-key", paths.key, "GPULANE_TLS_KEY", "PRIVATE KEY"));
  ASSIGN_OR_RETURN(address.tls.authority,
                   ReadPem("--tls-ca", paths.authority, "GPULANE_TLS_CA", "CERTIFICATE"));
  return address;
}

std::string Chosen(const std::string& text) {
  const std::string chosen = Trim(text.empty() ? Variable("GPULANE_ADDRESS") : text);
  return chosen.empty() ? (RuntimeDirectory() / "coordinator.sock").string() : chosen;
}

bool NamesSocket(const std::string& text) {
  return Fold(text).starts_with("unix:") ||
         (text.find('/') != std::string::npos && text.find("://") == std::string::npos);
}

uid_t OwnerOf(std::filesystem::path path) {
  struct stat info = {};
  while (stat(path.c_str(), &info) != 0 && path.has_relative_path()) path = path.parent_path();
  return info.st_uid;
}

}  // namespace

absl::StatusOr<Address> Address::Parse(const std::string& text, const TlsFiles& tls) {
  return NamesSocket(Chosen(text)) ? ParseSocket(text) : ParseTcp(Chosen(text), tls);
}

absl::StatusOr<Address> Address::ParseSocket(const std::string& text) {
  std::string path = Chosen(text);
  if (!NamesSocket(path)) {
    return Invalid(
        "\"{}\" is not a socket; this runs on the coordinator's node, so write unix:PATH",
        Printable(path));
  }
  if (Fold(path).starts_with("unix:")) path = Trim(path.substr(path.find(':') + 1));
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
  if (tcp()) return "dns:///" + host_port;
  std::string target = "unix:";
  for (const char c : socket.string()) {
    const bool plain = absl::ascii_isalnum(c) || c == '/' || c == '.' || c == '-' || c == '_';
    target += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return target;
}

bool Address::Answers() const { return TryConnect(*this) == 0; }

absl::Status AwaitCoordinator(const Address& address, int64_t patience_ns) {
  if (address.tcp()) return absl::OkStatus();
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
        "{} belongs to uid {}, and this is uid {}; run this as that user, or have the coordinator "
        "started with --read-group or --multiuser",
        address.ToString(), OwnerOf(address.socket), geteuid());
  }
  return Unreachable(
      "no coordinator is listening at {}; start one with `gpucoordinator`, or name its address "
      "with --address or GPULANE_ADDRESS",
      address.ToString());
}

absl::StatusOr<UniqueFd> ConnectAsWorker(const Address& address) {
  UniqueFd connection;
  if (Connect(address, connection) != 0)
    return Unreachable("the coordinator has gone away; see its log, and start it again");
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  if (peer.uid == 0 || peer.uid == geteuid()) return connection;
  return Failed(
      "the coordinator at {} runs as uid {}, and this is uid {}; MPS serves one user, so run this "
      "as that user",
      address.ToString(), peer.uid, geteuid());
}

}  // namespace gpulane
