#include "server/workers/searches.h"

#include "common/gate/worker_address.h"

namespace gpulane {
namespace {

struct Sighting {
  pid_t pid = 0;
  std::optional<size_t> device;  // If the GPU is one of the coordinator's.
  std::string gpu;
};

// What NVML lists on each device, less the processes of that device's own workers.
std::vector<Sighting> Unowned(WorkerTable& table) {
  std::vector<Sighting> sightings;
  for (size_t device = 0; device < table.gpus().size(); ++device) {
    const GpuShares& gpu = table.gpus()[device];
    const std::set<pid_t> known = table.tracker(device).KnownPids();
    for (const auto& [pid, bytes] : gpu.health.processes.value_or(std::map<pid_t, uint64_t>())) {
      if (!known.contains(pid)) sightings.push_back({pid, device, gpu.info.Label()});
    }
  }
  return sightings;
}

}  // namespace

std::vector<ProcessIdentity> FindProcesses(const std::string& session,
                                           const std::vector<ProcessIdentity>& known,
                                           const ProcessIdentity& reaper) {
  std::vector<pid_t> living;
  for (const ProcessIdentity& identity : known) {
    if (Process::Open(identity).ok()) living.push_back(identity.pid);
  }
  const bool reaped = Process::Open(reaper).ok();
  if (reaped) living.push_back(reaper.pid);
  std::vector<ProcessIdentity> found;
  for (const ProcessInfo& info :
       reaped ? Descendants(living) : ProcessesWithVariable(MarkOf(session), living))
    found.push_back(info.identity);
  return found;
}

void NoteDescendants(Workers& workers) {
  std::vector<pid_t> reapers;
  std::map<pid_t, std::string> sessions;
  workers.Peek([&](const WorkerTable& table) {
    for (const Worker* worker : table.Select(&Worker::command)) {
      if (worker->processes.NeedsSearch()) continue;
      sessions[reapers.emplace_back(worker->processes.reaper().pid())] = worker->session;
    }
  });
  if (reapers.empty()) return;
  std::map<std::string, std::vector<ProcessIdentity>> found;
  // Parents come before their children.
  for (const ProcessInfo& info : Descendants(reapers)) {
    const std::string& session =
        sessions.emplace(info.identity.pid, sessions[info.parent]).first->second;
    found[session].push_back(info.identity);
  }
  workers.Peek([&](const WorkerTable& table) {
    for (auto& [session, descendants] : found) {
      // If its reaper has died meanwhile, some may be missing.
      if (Worker* worker = table.Find(session);
          worker != nullptr && !worker->processes.NeedsSearch())
        worker->processes.NoteDescendants(std::move(descendants));
    }
  });
}

void FindUnreaped(Workers& workers) {
  struct Wanted {
    std::string session;
    bool orphan;
    std::vector<ProcessIdentity> known;
  };
  std::vector<Wanted> wanted;
  workers.Peek([&](const WorkerTable& table) {
    for (const Worker* worker : table.Select(AnyWorker)) {
      const bool runs = worker->processes.job().has_value();
      if ((worker->orphan || runs) && worker->processes.NeedsSearch())
        wanted.push_back({worker->session, worker->orphan, worker->processes.descendants()});
    }
  });
  for (const Wanted& one : wanted) {
    const std::vector<ProcessIdentity> found = FindProcesses(one.session, one.known);
    workers.Peek([&](const WorkerTable& table) {
      if (Worker* worker = table.Find(one.session)) worker->processes.TakeSearch(found, one.orphan);
    });
  }
}

void StrayFinder::Find(Workers& workers, const std::map<pid_t, std::string>& elsewhere) {
  const int64_t now_ns = NowNs();
  std::erase_if(foreign_, [&](const auto& seen) { return seen.second < now_ns - 5 * kSecond; });
  std::vector<Sighting> sightings = workers.Peek(Unowned);
  for (const auto& [pid, uuid] : elsewhere) sightings.push_back({pid, std::nullopt, uuid});
  // In a container NVML may give the host's pids, which can be other processes' here.
  std::erase_if(sightings, [&](const Sighting& seen) {
    return foreign_.contains(seen.pid) ||
           !(SystemProcesses().HasHostPids() || HasDriverLoaded(seen.pid));
  });
  workers.Peek([&](const WorkerTable& table) {
    const std::vector<Worker*> commands = table.Select(&Worker::command);
    for (Worker* worker : commands) worker->strays.clear();
    for (const Sighting& seen : sightings) {
      const auto owner = std::ranges::find_if(
          commands, [&](const Worker* worker) { return worker->processes.Includes(seen.pid); });
      if (owner == commands.end()) {
        foreign_[seen.pid] = now_ns;
      } else if (std::ranges::count((*owner)->shares, seen.device.value_or(SIZE_MAX),
                                    &GpuShare::device) == 0) {
        (*owner)->strays[seen.pid] = seen.gpu;
      }
    }
  });
}

}  // namespace gpulane
