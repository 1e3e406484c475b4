// `policy`, `set`, `stop` and `shutdown`.

#include "client/commands/command.h"
#include "common/base/units.h"
#include "common/os/file_lock.h"
#include "common/os/wait.h"

namespace gpulane {
namespace {

absl::Status ShutDown(const Invocation& invocation) {
  ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
  RETURN_IF_ERROR(invocation.Show(connection.Shutdown()));
  // So that a new coordinator can start at once.
  if (!invocation.address.tcp() &&
      !WaitUntil([&] { return !IsLocked(invocation.address.LockPath()); }, 30 * kSecond)) {
    return Failed("the workers and MPS have stopped, but the coordinator has not; see its log");
  }
  return Print(invocation.format == Format::kTable ? "The coordinator has shut down.\n" : "");
}

}  // namespace

void AddChanges(const Flags& gpuctl, std::vector<Command>& commands) {
  const auto name = std::make_shared<std::string>();

  const Flags policy =
      gpuctl.Command("policy", "List the policies, or set one", "  gpuctl policy set priority");
  const Flags set = policy.Command("set", "Change the policy, for running workers too");
  set.AddText("NAME", "", "A policy that `gpuctl policy` lists", *name);
  commands.push_back({set, [name](const Invocation& invocation) -> absl::Status {
                        ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
                        return invocation.Show(connection.SetPolicy(*name));
                      }});
  commands.push_back({policy, [](const Invocation& invocation) -> absl::Status {
                        ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
                        return invocation.Show(connection.GetPolicy());
                      }});

  const Flags reserve = gpuctl.Command("set", "Change a running realtime worker's reservation",
                                       "  gpuctl set realtime-1 --reserve 20%");
  const auto request = std::make_shared<v1::SetReservationRequest>();
  reserve.AddText("NAME", "", "A worker that `gpuctl status` lists", *request->mutable_name());
  reserve.AddText("--reserve", "SHARE", "SMs to keep bulk off, as 20% or 8sm",
                  *request->mutable_reserve());
  commands.push_back({reserve, [request](const Invocation& invocation) -> absl::Status {
                        if (request->reserve().empty())
                          return Invalid("say what to set, as in --reserve 20%");
                        RETURN_IF_ERROR(
                            Prefixed("--reserve", ParseShare(request->reserve()).status()));
                        ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
                        return invocation.Show(connection.SetReservation(*request));
                      }});

  const Flags stop = gpuctl.Command("stop", "Drain and end one worker", "  gpuctl stop bulk-1");
  stop.AddText("NAME", "", "A worker that `gpuctl status` lists", *name);
  const auto force = std::make_shared<bool>();
  stop.AddSwitch("--force",
                 "Kill it even if MPS cannot end its GPU work, at the risk of hanging the others",
                 *force);
  commands.push_back({stop, [name, force](const Invocation& invocation) -> absl::Status {
                        ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
                        return invocation.Show(connection.StopWorker(*name, *force));
                      }});

  commands.push_back(
      {gpuctl.Command("shutdown", "Drain every worker, then stop MPS and the coordinator"),
       ShutDown});
}

}  // namespace gpulane
