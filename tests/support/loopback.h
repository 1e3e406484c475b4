#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <string>

#include "common/os/unique_fd.h"

namespace gpulane::testing {

// "127.0.0.1:PORT", with a port that was free a moment ago.
inline std::string FreeLoopbackAddress() {
  const UniqueFd probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in name{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof name;
  auto* any = reinterpret_cast<sockaddr*>(&name);
  if (bind(probe.get(), any, size) != 0 || getsockname(probe.get(), any, &size) != 0) return "";
  return "127.0.0.1:" + std::to_string(ntohs(name.sin_port));
}

}  // namespace gpulane::testing
