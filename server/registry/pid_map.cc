#include "server/registry/pid_map.h"

#include "common/abi/clock.h"

namespace gpulane {
namespace {

// Listing every process takes milliseconds, and a worker may name pids that do not exist.
constexpr int64_t kRelistNs = 50 * kMillisecond;

}  // namespace

bool PidMap::Needed(pid_t supervisor) {
  if (!depth_) depth_ = PidsInNamespaces(supervisor).size() - 1;
  return *depth_ > 0;
}

pid_t PidMap::Outer(pid_t supervisor, pid_t inner) {
  if (!Needed(supervisor)) return inner;
  const auto look_up = [&] {
    const auto found = known_.find(inner);
    const std::optional<ProcessInfo> info =
        found == known_.end() ? std::nullopt : DescribeProcess(found->second.pid);
    return info && info->identity == found->second ? info->identity.pid : 0;
  };
  if (const pid_t outer = look_up(); outer != 0 || NowNs() < listed_ns_ + kRelistNs) return outer;
  known_.clear();
  for (const ProcessInfo& info : Descendants({supervisor})) {
    const std::vector<pid_t> pids = PidsInNamespaces(info.identity.pid);
    if (pids.size() > *depth_) known_[pids[*depth_]] = info.identity;
  }
  listed_ns_ = NowNs();
  return look_up();
}

void PidMap::Translate(pid_t supervisor, v1::SyncRequest& request) {
  if (request.has_job()) request.mutable_job()->set_pid(Outer(supervisor, request.job().pid()));
  for (v1::Member& member : *request.mutable_members())
    member.set_pid(Outer(supervisor, member.pid()));
}

}  // namespace gpulane
