#include "server/workers/process_tree.h"

#include <algorithm>

#include "common/abi/clock.h"
#include "common/base/text.h"

namespace gpulane {
namespace {

constexpr size_t kLargestTree = 256;
constexpr int kMostGenerations = 64;
constexpr int64_t kListingDelayNs = 5 * kSecond;

}  // namespace

std::vector<pid_t> ProcessTree::Pids() const {
  std::vector<pid_t> pids;
  for (const auto& [pid, member] : members_) pids.push_back(pid);
  if (job_ && !members_.contains(job_->pid())) pids.push_back(job_->pid());
  return pids;
}

bool ProcessTree::Suspended() const {
  // A shell that only waits for the processes on the device does not count.
  std::vector<pid_t> pids = Pids();
  pids.resize(std::max<size_t>(members_.size(), 1));
  return std::ranges::all_of(
      pids, [&](pid_t pid) { return table_->Describe(pid).value_or(ProcessInfo()).suspended; });
}

bool ProcessTree::Includes(pid_t pid) const {
  const auto is = [&](const WatchedProcess& known) { return known.pid() == pid && known.Alive(); };
  for (int generation = 0; command_ && generation < kMostGenerations && pid > 1; ++generation) {
    if (members_.contains(pid) || is(reaper_) || (job_ && is(*job_)) ||
        std::ranges::any_of(found_, is))
      return true;
    pid = table_->Describe(pid).value_or(ProcessInfo()).parent;
  }
  return false;
}

void ProcessTree::TakeJob(const ProcessIdentity& job) {
  const ProcessInfo parent =
      table_->Describe(table_->Describe(job.pid).value_or(ProcessInfo()).parent)
          .value_or(ProcessInfo());
  const bool reaped = command_ && parent.parent == supervisor_.pid();
  WatchedProcess watched = table_->Watch(job);
  if (!watched.Alive() || !(reaped || parent.identity.pid == supervisor_.pid())) return;
  if (reaped && reaper_.identity != parent.identity) reaper_ = table_->Watch(parent.identity);
  job_ = std::move(watched);
}

bool ProcessTree::Adopt(pid_t pid, int64_t now_ns) {
  if (members_.contains(pid)) return true;
  if (members_.size() >= kLargestTree || !Includes(pid)) return false;
  WatchedProcess process = table_->Watch(table_->Describe(pid).value_or(ProcessInfo()).identity);
  return process.Alive() && members_.emplace(pid, Member{std::move(process), now_ns}).second;
}

void ProcessTree::TakeReports(const v1::SyncRequest& request, size_t part, int64_t now_ns) {
  for (auto& [pid, member] : members_) member.reports.erase(part);
  for (const v1::Member& report : request.members()) {
    if (!Adopt(report.pid(), now_ns)) continue;
    Member& member = members_.at(report.pid());
    (member.reports[part] = report).set_problem(Printable(report.problem().substr(0, 256)));
    member.ever_reported = true;
  }
}

// NVML lists a process for a while before MPS does, and for a while after.
void ProcessTree::TakeCheck(const DeviceHealth& health) {
  for (auto& [pid, member] : members_) {
    const bool unlisted = health.mps.state == v1::MPS_READY && health.processes &&
                          health.processes->contains(pid) &&
                          std::ranges::count(health.mps.census.clients, pid) == 0;
    if (!unlisted || member.unlisted_since_ns == 0)
      member.unlisted_since_ns = unlisted ? health.checked_at_ns : 0;
    member.unlisted = unlisted && health.checked_at_ns - member.unlisted_since_ns > kListingDelayNs;
  }
}

void ProcessTree::Restore(const ProcessIdentity& job, const ProcessIdentity& reaper,
                          const std::vector<ProcessIdentity>& members, int64_t now_ns) {
  if (WatchedProcess process = table_->Watch(job); process.Alive()) job_ = std::move(process);
  reaper_ = table_->Watch(reaper);
  for (const ProcessIdentity& identity : members) {
    if (WatchedProcess process = table_->Watch(identity); process.Alive())
      members_.emplace(identity.pid, Member{std::move(process), now_ns});
  }
}

void ProcessTree::NoteDescendants(std::vector<ProcessIdentity> descendants) {
  descendants_ = std::move(descendants);
  descendants_.resize(std::min(descendants_.size(), kLargestTree));
}

void ProcessTree::TakeSearch(const std::vector<ProcessIdentity>& found, bool last) {
  NoteDescendants(found);
  found_.clear();
  for (const ProcessIdentity& identity : descendants_) found_.push_back(table_->Watch(identity));
  found_none_ = last && found.empty();
}

std::vector<pid_t> ProcessTree::Reap() {
  std::vector<pid_t> ended;
  if (job_ && !job_->Alive()) ended.push_back(std::exchange(job_, std::nullopt)->pid());
  std::erase_if(members_, [&](const auto& member) {
    if (member.second.process.Alive()) return false;
    ended.push_back(member.first);
    return true;
  });
  return ended;
}

bool ProcessTree::Gone(bool said_so) const {
  if ((supervisor_.Alive() && !said_so) || job_ || !members_.empty()) return false;
  return !command_ || (!reaper_.Alive() && (said_so || found_none_));
}

}  // namespace gpulane
