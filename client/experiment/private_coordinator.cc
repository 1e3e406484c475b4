#include "client/experiment/private_coordinator.h"

#include "common/os/files.h"
#include "common/os/wait.h"

namespace gpulane {

absl::StatusOr<PrivateCoordinator> PrivateCoordinator::Start(
    const std::vector<std::string>& flags) {
  const std::string pid = std::to_string(getpid());
  ASSIGN_OR_RETURN(const Address address,
                   Address::Parse(RuntimeDirectory() / ("private-" + pid + ".sock")));
  std::vector<std::string> command = {SiblingProgram("gpucoordinator"), "--address",
                                      address.ToString(), "--owner", pid};
  command.insert(command.end(), flags.begin(), flags.end());
  ASSIGN_OR_RETURN(Helper helper, Helper::Start({.arguments = std::move(command)}));
  WaitUntil([&] { return address.Answers() || !helper.Running(); }, 180 * kSecond);
  if (!helper.Running()) RETURN_IF_ERROR(helper.Finish());
  ASSIGN_OR_RETURN(Connection connection, Connection::Open(address, 0));
  return PrivateCoordinator{std::move(helper), std::move(connection)};
}

}  // namespace gpulane
