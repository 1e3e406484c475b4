#include "server/workers/tracker.h"

#include <algorithm>

#include "common/gate/live_grant.h"
#include "common/wire/others.h"
#include "common/wire/process_id.h"
#include "server/policy/measurements.h"

namespace gpulane {

void Tracker::TakeCheck(DeviceHealth health, const ProcessTable& table, int64_t now_ns) {
  const DeviceHealth before = std::exchange(gpu_->health, std::move(health));
  const MpsHealth& mps = gpu_->health.mps;
  if (before.checked_at_ns != 0 && before.slices.preemption != gpu_->health.slices.preemption)
    gpu_->Replan();
  AdoptListed(table.HasHostPids(), now_ns);
  const bool new_server = mps.census.server != 0 && mps.census.server != mps_server_.pid;
  if (new_server) mps_server_ = table.Describe(mps.census.server).value_or(ProcessInfo()).identity;
  const bool lost = mps.losses != before.mps.losses;
  for (GpuShare* share : gpu_->shares()) {
    share->unsaved = share->unsaved || lost || new_server;
    const std::vector<pid_t> pids = share->worker->processes.Pids();
    if (!lost || std::ranges::find_first_of(pids, mps.lost_clients) == pids.end()) continue;
    share->orders.set_losses(share->orders.losses() + 1);
    share->orders.set_fault(mps.census.fault);
  }
}

void Tracker::AdoptListed(bool host_pids, int64_t now_ns) {
  const DeviceHealth& health = gpu_->health;
  std::set<pid_t> pids(health.mps.census.clients.begin(), health.mps.census.clients.end());
  if (health.processes && host_pids) {
    for (const auto& [pid, bytes] : *health.processes) pids.insert(pid);
  }
  for (const GpuShare* share : gpu_->shares()) {
    const ProcessTree& processes = share->worker->processes;
    for (const auto& [pid, member] : processes.members()) pids.erase(pid);
    if (processes.job() && !share->worker->command()) pids.erase(processes.job()->pid());
  }
  for (GpuShare* share : gpu_->shares()) {
    ProcessTree& processes = share->worker->processes;
    if (std::erase_if(pids, [&](pid_t pid) { return processes.Adopt(pid, now_ns); }) > 0)
      share->unsaved = true;
    processes.TakeCheck(health);
  }
}

void Tracker::ReapProcesses(GpuShare& share, int64_t now_ns) {
  ProcessTree& processes = share.worker->processes;
  const bool had_job = processes.job().has_value();
  for (const pid_t pid : processes.Reap()) ended_[pid] = now_ns;
  share.claim.processes = std::max<uint32_t>(
      std::ranges::count_if(processes.members(),
                            [&](const auto& member) { return member.second.IsOn(share.part); }),
      1);
  if (!had_job || processes.job()) return;
  wants_check_ = true;
  if (share.worker->command()) return;  // Its other processes may carry on.
  share.generation = 0;
  share.measured.reset();
}

void Tracker::TakeReport(GpuShare& share, const v1::SyncRequest& report, int64_t now_ns) {
  Worker& worker = *share.worker;
  ProcessTree& processes = worker.processes;
  const auto job_pid = [&] { return processes.job() ? processes.job()->pid() : 0; };
  const auto recorded = [&] {
    return std::tuple(worker.state, share.generation, job_pid(), processes.members().size());
  };
  const auto before = recorded();
  worker.state = report.state();
  worker.signalled = report.signalled();
  worker.backing_off = report.backing_off();
  worker.heard_at_ns = now_ns;
  const v1::SyncRequest& part = PartOf(report, share.part);
  share.activity.Add(part, now_ns);
  if (job_pid() != report.job().pid()) ReapProcesses(share, now_ns);
  if (job_pid() == 0 && report.has_job()) processes.TakeJob(FromProto(report.job()));
  if (job_pid() != 0 && job_pid() == report.job().pid() && part.has_measured()) {
    if (!share.measured) {
      share.measured_at_ns = now_ns;
      wants_check_ = true;
    }
    share.generation = part.generation();
    const uint64_t had = share.measured ? share.measured->memory_bytes() : 0;
    if (part.measured().memory_bytes() > had) {
      if (share.memory_grew_ns < gpu_->health.checked_at_ns) share.memory_before = had;
      share.memory_grew_ns = now_ns;
    }
    share.measured = part.measured();
    processes.TakeReports(part, share.part, now_ns);
    if (FollowMeasurements(gpu_->info.capacity, part, share.claim)) gpu_->Replan();
  }
  if (report.has_opening()) gpu_->Open(share, report.opening(), now_ns);
  if (recorded() != before) share.unsaved = true;
}

void Tracker::StandIn(GpuShare& command, int64_t now_ns) const {
  abi::Channel* channel = gpu_->gate().ChannelOf(command.worker->session);
  if (channel == nullptr || channel->heartbeat_ns == 0 || !channel->Untended(now_ns)) return;
  v1::Orders orders = command.orders;
  orders.set_spare_memory_bytes(gpu_->SpareMemory(&command));
  orders.set_parked(command.worker->parked());
  // While it is parked, a signal's grace has yet to begin.
  if (channel->parked && channel->Signalled(now_ns)) channel->signalled_ns = now_ns;
  command.worker->signalled =
      channel->Signalled(now_ns) || (command.part > 0 && command.worker->signalled);
  OfferGrant(orders, *channel);
  if (channel->GrantHolds(now_ns)) command.generation = orders.generation();
}

bool Tracker::Untended(const GpuShare& share, int64_t now_ns) const {
  const Worker& worker = *share.worker;
  const bool silent = worker.silent(now_ns);
  const bool keeps_mps_down = gpu_->health.mps.census.fault && share.orders.fault();
  // Otherwise only its user ends a command.
  if (worker.command()) return (worker.orphan || silent) && keeps_mps_down;
  return worker.processes.job() &&
         (worker.orphan ||
          (silent && (keeps_mps_down || (!worker.realtime() && !share.up_to_date()))));
}

std::vector<Worker*> Tracker::Reap(int64_t now_ns) {
  const int64_t checked_ns = gpu_->health.checked_at_ns == 0 ? now_ns : gpu_->health.checked_at_ns;
  std::erase_if(ended_, [&](const auto& ended) { return ended.second + kSecond < checked_ns; });
  std::vector<Worker*> gone;
  for (GpuShare* share : gpu_->shares()) {
    Worker& worker = *share->worker;
    worker.orphan = !worker.processes.supervisor().Alive();
    ReapProcesses(*share, now_ns);
    // One that has said its last may go on waiting for the reader of its summary.
    if ((worker.orphan || worker.silent(now_ns)) &&
        worker.processes.Gone(worker.state == v1::ENDED)) {
      // Its first GPU's tracker reports it.
      if (share->part == 0) gone.push_back(&worker);
      continue;
    }
    if (worker.command()) StandIn(*share, now_ns);
    if (!worker.command() && worker.orphan) worker.state = v1::DRAINING;
    const bool untended = Untended(*share, now_ns);
    if (!untended || worker.untended_since_ns == 0)
      worker.untended_since_ns = untended ? now_ns : 0;
  }
  return gone;
}

std::set<pid_t> Tracker::KnownPids() const {
  std::set<pid_t> pids;
  for (const auto& [pid, ended_ns] : ended_) pids.insert(pid);
  for (const GpuShare* share : gpu_->shares()) {
    for (const pid_t pid : share->worker->processes.Pids()) pids.insert(pid);
  }
  return pids;
}

DeviceNeeds Tracker::TakeNeeds() {
  const auto in_mps = [](const GpuShare* share) {
    const ProcessTree& processes = share->worker->processes;
    return share->orders.grant().mps() && (processes.job() || !processes.members().empty());
  };
  return {.mps_clients = std::ranges::any_of(gpu_->shares(), in_mps),
          .workers = !gpu_->shares().empty(),
          .server_slices = gpu_->server_slices(),
          .check = std::exchange(wants_check_, false)};
}

}  // namespace gpulane
