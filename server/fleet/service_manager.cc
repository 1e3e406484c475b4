#include "server/fleet/service_manager.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>

#include "common/os/environment.h"
#include "common/os/unique_fd.h"

namespace gpulane {

ServiceManager::ServiceManager() : socket_(Variable("NOTIFY_SOCKET")) {
  unsetenv("NOTIFY_SOCKET");
  if (socket_.starts_with('@')) socket_[0] = '\0';  // An abstract address.
}

void ServiceManager::Tell(std::string_view state) const {
  if (socket_.empty()) return;
  sockaddr_un name{.sun_family = AF_UNIX};
  const size_t size =
      offsetof(sockaddr_un, sun_path) + socket_.copy(name.sun_path, sizeof name.sun_path);
  const UniqueFd line(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(line.get(), state.data(), state.size(), MSG_NOSIGNAL, reinterpret_cast<sockaddr*>(&name),
         static_cast<socklen_t>(size));
}

}  // namespace gpulane
