// gpucoordinator: owns a node's GPUs and their MPS daemons, and shares them out among workers.

#include "common/address.h"
#include "common/command_line.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "common/units.h"
#include "common/wait.h"
#include "server/node.h"
#include "server/rpc/rpc_server.h"

namespace gpulane {
namespace {

constexpr const char* kExamples = R"(  gpucoordinator
  gpucoordinator --device 0,1 --policy priority
  gpucoordinator --device host      # no GPU needed: CPU threads stand in for one)";

constexpr int64_t kTendIntervalNs = 100 * kMillisecond;

struct Options {
  std::string devices;
  Policy policy = DefaultPolicy();
  std::string state_directory = DefaultStateDirectory();
  DeviceOptions device;
  // The gpuctl whose private coordinator this is.
  pid_t owner = 0;
};

absl::StatusOr<int64_t> ParseLease(const std::string& text) {
  ASSIGN_OR_RETURN(const int64_t ns, ParseTimeNs(text));
  if (ns < 10 * kMillisecond || ns > 60 * kSecond) return Invalid("it must be from 10ms to 60s");
  return ns;
}

absl::StatusOr<double> ParseMinimumShare(const std::string& text) {
  ASSIGN_OR_RETURN(const double share, ParseFraction(text));
  if (share > 0.9) return Invalid("it must be from 0% to 90%; for no gate, use --policy pool");
  return share;
}

absl::StatusOr<Share> ParseHeadroom(const std::string& text) {
  const std::string folded = Fold(text);
  return folded == "0" || folded == "0%" || folded == "0sm" ? Share() : ParseShare(text);
}

absl::StatusOr<bool> ParsePoolStep(const std::string& text) {
  const std::string folded = Fold(text);
  ASSIGN_OR_RETURN(const size_t choice,
                   ParseChoice(folded.ends_with("sm") ? folded : folded + "sm", {"8sm", "2sm"}));
  return choice == 0;
}

absl::Status Coordinate(const std::string& address_text, const Options& options) {
  const StopSignals signals;
  ASSIGN_OR_RETURN(const Address address, Address::Parse(address_text));
  std::optional<Process> owner;
  if (options.owner != 0) {
    ASSIGN_OR_RETURN(owner, Process::Open(options.owner));
  }
  ASSIGN_OR_RETURN(const UniqueFd claim, ClaimAddress(address));
  DeviceOptions device = options.device;
  device.state_directory = std::filesystem::absolute(options.state_directory);
  device.host_gate = address.socket.string() + ".gate";
  ASSIGN_OR_RETURN(const auto node, Node::Open(options.devices, options.policy, device));
  const Doorbell shut_down;
  auto server = RpcServer::Start(address, *node, shut_down);
  if (server.ok()) {
    Log("ready at {}, with the {} policy", address.ToString(), options.policy.name);
    while (
        !WaitReadable({signals.fd(), shut_down.fd(), owner ? owner->fd() : -1}, kTendIntervalNs)) {
      node->Tend();
    }
    node->PrepareToExit();
    server->reset();
  }
  node->Release();
  // A private address is never used again.
  if (owner) unlink(address.LockPath().c_str());
  return server.status();
}

}  // namespace
}  // namespace gpulane

int main(int argc, char** argv) {
  gpulane::CommandLine flags("gpucoordinator",
                             "Shares this node's GPUs between realtime and bulk workers.",
                             gpulane::kExamples);
  gpulane::Options options;
  flags.AddText("--device", "LIST|host", "Indexes, UUIDs or PCI addresses (default: every GPU)",
                options.devices);
  flags.AddParsed("--policy", "NAME",
                  fmt::format("{} (default {})", gpulane::Join(gpulane::PolicyNames(), ", "),
                              options.policy.name),
                  options.policy, gpulane::FindPolicy);
  flags.AddParsed("--headroom", "SHARE",
                  "SMs kept from bulk commands for realtime to come (default 6%)",
                  options.device.headroom, gpulane::ParseHeadroom);
  flags.AddParsed("--pool-step", "SMS",
                  "Of commands' pools: 8sm (default), or 2sm, which runs no large clusters",
                  options.device.cluster_pools, gpulane::ParsePoolStep);
  flags.AddText("--state-dir", "DIR",
                "For MPS's logs (default ~/.local/state/gpulane; root: /var/lib/gpulane)",
                options.state_directory);
  flags.AddParsed("--gate-lease", "TIME",
                  "A hold ends if no job finishes for this long (default 100ms)",
                  options.device.gate.lease_ns, gpulane::ParseLease);
  flags.AddParsed("--bulk-min-share", "PERCENT",
                  "The gate stays open this much of the time (default 10%)",
                  options.device.gate.bulk_minimum_share, gpulane::ParseMinimumShare);
  flags.Group("").AddParsed("--owner", "PID", "", options.owner, [](const std::string& text) {
    return gpulane::ParseCount(text, 1, INT32_MAX);
  });
  if (const auto exit = flags.Parse(argc, argv)) return *exit;
  return flags.Finish(gpulane::Coordinate(flags.address(), options));
}
