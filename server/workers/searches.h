// The searches for commands' processes. They read other processes' memory, which can wait for as
// long as a sick GPU does, and so run under no lock.
#pragma once

#include <map>
#include <string>

#include "server/workers/workers.h"

namespace gpulane {

// A command's processes: all below its reaper and the `known`. With the reaper dead, they are those
// that have inherited its session, what is left of the `known`, and their descendants.
std::vector<ProcessIdentity> FindProcesses(const std::string& session,
                                           const std::vector<ProcessIdentity>& known = {},
                                           const ProcessIdentity& reaper = {});

// For each command whose reaper lives.
void NoteDescendants(Workers& workers);

// For each command whose reaper has died.
void FindUnreaped(Workers& workers);

// Finds commands' processes that are on another GPU than their worker's, as one is that has lost
// its variables. Not thread-safe.
class StrayFinder {
 public:
  // `elsewhere` is as from OtherGpus. Sets each worker's `strays`.
  void Find(Workers& workers, const std::map<pid_t, std::string>& elsewhere);

 private:
  // When each was found to be no command's, since that takes many reads of /proc.
  std::map<pid_t, int64_t> foreign_;
};

}  // namespace gpulane
