#include "server/registry/family.h"

#include <algorithm>

#include "common/base/text.h"

namespace gpulane {
namespace {

constexpr size_t kLargestFamily = 256;
constexpr int kMostGenerations = 64;
constexpr int64_t kListingDelayNs = 5 * kSecond;

}  // namespace

bool Family::Adopt(pid_t pid, const std::vector<pid_t>& heads, int64_t now_ns) {
  if (members_.contains(pid)) return true;
  absl::StatusOr<Process> process = Process::Open(pid);
  if (!process.ok() || members_.size() >= kLargestFamily) return false;
  pid_t ancestor = pid;
  for (int generation = 0; generation < kMostGenerations; ++generation) {
    if (std::ranges::count(heads, ancestor) > 0 || members_.contains(ancestor)) {
      members_.emplace(pid, Member{*std::move(process),
                                   DescribeProcess(pid).value_or(ProcessInfo()).identity, now_ns});
      return true;
    }
    const std::optional<ProcessInfo> info = DescribeProcess(ancestor);
    if (!info) break;
    ancestor = info->parent;
  }
  return false;
}

void Family::Restore(const ProcessIdentity& identity, int64_t now_ns) {
  absl::StatusOr<Process> process = Process::Open(identity);
  if (process.ok()) members_.emplace(identity.pid, Member{*std::move(process), identity, now_ns});
}

// NVML lists a process for a while before MPS does, and for a while after.
void Family::Check(const DeviceHealth& health) {
  for (auto& [pid, member] : members_) {
    const bool unlisted = health.mps.state == v1::MPS_READY && health.processes &&
                          health.processes->contains(pid) &&
                          std::ranges::count(health.mps.census.clients, pid) == 0;
    if (!unlisted || member.unlisted_since_ns == 0)
      member.unlisted_since_ns = unlisted ? health.checked_at_ns : 0;
    member.unlisted = unlisted && health.checked_at_ns - member.unlisted_since_ns > kListingDelayNs;
  }
}

void Family::Update(const v1::SyncRequest& request, const std::vector<pid_t>& heads,
                    int64_t now_ns) {
  std::map<pid_t, v1::Member> reports;
  for (const v1::Member& report : request.members()) {
    if (Adopt(report.pid(), heads, now_ns)) reports[report.pid()] = report;
  }
  for (auto& [pid, member] : members_) {
    member.report.reset();
    if (!reports.contains(pid)) continue;
    member.report = reports[pid];
    member.report->set_problem(Printable(member.report->problem().substr(0, 256)));
    member.ever_reported = true;
  }
}

std::vector<pid_t> Family::Reap() {
  std::vector<pid_t> ended;
  for (const auto& [pid, member] : members_) {
    if (!member.process.Alive()) ended.push_back(pid);
  }
  for (const pid_t pid : ended) members_.erase(pid);
  return ended;
}

}  // namespace gpulane
