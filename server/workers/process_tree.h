#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpulane/v1/session.pb.h"
#include "server/mechanisms/health.h"
#include "server/workers/process_table.h"

namespace gpulane {

// One worker's processes. Once known, each is followed by itself, whatever becomes of its parents.
class ProcessTree {
 public:
  // A process of a command that uses the device.
  struct Member {
    WatchedProcess process;
    int64_t known_since_ns = 0;
    // What gpulane's library inside it says, by the GPU's position among the worker's; empty if
    // there is none, or it is exiting.
    std::map<size_t, v1::Member> reports;
    bool ever_reported = false;
    // Since when every check has found it on the GPU and not among our MPS server's clients; else
    // 0.
    int64_t unlisted_since_ns = 0;
    bool unlisted = false;  // Whether that has lasted.

    // One that says nothing may be on any.
    bool IsOn(size_t part) const { return reports.empty() || reports.contains(part); }
    bool MayHaveContext() const {
      return reports.empty() ||
             !std::ranges::all_of(reports, [](const auto& one) { return one.second.no_context(); });
    }
  };

  // The table must outlive it.
  ProcessTree(const ProcessTable& table, const ProcessIdentity& supervisor, bool command)
      : table_(&table), command_(command), supervisor_(table.Watch(supervisor)) {}

  const WatchedProcess& supervisor() const { return supervisor_; }
  // The built-in job's process, or the command's first that is left.
  const std::optional<WatchedProcess>& job() const { return job_; }
  // The process that gpuworker has put above all of a command's.
  const WatchedProcess& reaper() const { return reaper_; }
  const std::map<pid_t, Member>& members() const { return members_; }

  // Those that may be on the device.
  std::vector<pid_t> Pids() const;
  // Whether all of those have been stopped, as by Ctrl-Z.
  bool Suspended() const;
  bool Includes(pid_t pid) const;

  // Takes the job process only if it is the supervisor's own, since eviction will kill it.
  void TakeJob(const ProcessIdentity& job);
  // Makes the process a member, if it is the command's.
  bool Adopt(pid_t pid, int64_t now_ns);
  // Replaces the members' reports.
  void TakeReports(const v1::SyncRequest& request, size_t part, int64_t now_ns);
  void TakeCheck(const DeviceHealth& health);
  // From an earlier coordinator's record.
  void Restore(const ProcessIdentity& job, const ProcessIdentity& reaper,
               const std::vector<ProcessIdentity>& members, int64_t now_ns);

  // All that were last seen below the reaper, or found by a search. One of them that has dropped
  // its variables can be told by nothing else, once the reaper is dead.
  const std::vector<ProcessIdentity>& descendants() const { return descendants_; }
  void NoteDescendants(std::vector<ProcessIdentity> descendants);

  // With the reaper dead or not known, a command's processes must be searched for by a variable
  // that they inherit. That can wait, and so is left to the caller.
  bool NeedsSearch() const { return command_ && !reaper_.Alive(); }
  // `last` says that the supervisor had ended before the search began.
  void TakeSearch(const std::vector<ProcessIdentity>& found, bool last);

  // Forgets and returns those that were on the device, and have ended.
  std::vector<pid_t> Reap();
  // Whether none is left. A supervisor that has `said_so` is believed without a search, and does
  // not count itself.
  bool Gone(bool said_so) const;

 private:
  const ProcessTable* table_;
  bool command_;
  WatchedProcess supervisor_;
  WatchedProcess reaper_;
  std::optional<WatchedProcess> job_;
  std::map<pid_t, Member> members_;
  std::vector<ProcessIdentity> descendants_;
  std::vector<WatchedProcess> found_;  // The same, once they come from a search.
  bool found_none_ = false;
};

}  // namespace gpulane
