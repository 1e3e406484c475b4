#include "server/registry/tenancy.h"

#include <algorithm>
#include <cmath>

#include "common/process_id.h"
#include "common/proto_equal.h"
#include "server/registry/enforcement.h"

namespace gpulane {
namespace {

// The part of a grant that a process cannot change once it has started.
bool SameForLife(const Worker& worker, const v1::Grant& grant, const Environment& cuda) {
  const v1::Orders& orders = worker.orders;
  const v1::Grant& old = orders.grant();
  const auto runs_clusters = [](const v1::Grant& one) {
    return !one.pool() || one.pool_step() != 0;
  };
  if (worker.claim.job.uses_libraries() && runs_clusters(old) && !runs_clusters(grant))
    return false;
  return Environment(orders.environment().begin(), orders.environment().end()) == cuda &&
         std::ranges::equal(old.cpus(), grant.cpus()) &&
         old.low_priority() == grant.low_priority() && old.memory_bytes() == grant.memory_bytes();
}

// Realtime begins once the whole plan is in force. Bulk begins once no other bulk can still be
// using SMs that it has lost, so that the caps in use never sum to more than the plan's.
bool MustWaitFor(const Worker& worker, const Worker& other) {
  if (&other == &worker || other.up_to_date()) return false;
  // A command's share does not change, and it starts under whatever grant it has by then.
  if (other.command() && (!other.job || !worker.claim.realtime)) return false;
  if (!worker.claim.realtime) return !other.claim.realtime && other.job.has_value();
  return other.job.has_value() || (other.state != v1::ENDED && !other.silent(NowNs()));
}

GateSlots::Use GateUse(const Claim& claim) {
  if (claim.realtime) return GateSlots::Use::kHolder;
  if (claim.job.command()) return GateSlots::Use::kMixedLane;
  return claim.copies() ? GateSlots::Use::kCopyLane : GateSlots::Use::kKernelLane;
}

// Takes a measured time into the plan once it has moved by a tenth. Returns whether it has.
bool Follow(double measured_us, int64_t& planned_ns) {
  constexpr double kLongestNs = 1e15;
  const double ns = measured_us > 0 ? std::min(measured_us * 1e3, kLongestNs) : 0;
  if (std::abs(ns - static_cast<double>(planned_ns)) <= static_cast<double>(planned_ns) / 10)
    return false;
  planned_ns = std::llround(ns);
  return true;
}

void DescribeWorker(const Worker& worker, v1::WorkerStatus& status) {
  status.set_name(worker.name());
  status.set_class_(worker.join.class_());
  status.set_workload(worker.join.workload());
  status.set_state(worker.state);
  status.set_pid(worker.supervisor.pid());
  status.set_job_pid(worker.job ? worker.job->pid() : 0);
  *status.mutable_asked() = worker.join.request();
  if (worker.claim.realtime && status.asked().reserve().empty()) {
    status.mutable_asked()->set_reserve(kDefaultReserve);
  }
  *status.mutable_granted() = worker.orders.grant();
  if (worker.measured) *status.mutable_measured() = *worker.measured;
}

}  // namespace

std::vector<Claim> Tenancy::Claims() const {
  std::vector<Claim> claims;
  claims.reserve(workers_.size());
  for (const Worker& worker : workers_) claims.push_back(worker.claim);
  return claims;
}

absl::StatusOr<Claim> Tenancy::Consider(const v1::JoinRequest& request,
                                        const std::string& name) const {
  if (request.experiment() != experiment) {
    return Refused("{}", experiment.empty()
                             ? "the evaluation that started this worker has ended"
                             : "`gpuctl evaluate` is using it. Try again when that has ended");
  }
  const DeviceHealth health = device_->health();
  if (policy_.mps && health.mps_state == v1::MPS_DEGRADED) {
    return Refused("{}. Try again when `gpuctl status` shows MPS as ready", health.mps_problem);
  }
  const Capacity capacity = device_->info().capacity;
  ASSIGN_OR_RETURN(Claim claim,
                   MakeClaim(capacity, name, request.class_() == v1::REALTIME, request.request()));
  claim.job = request.job();
  RETURN_IF_ERROR(Admit(capacity, Claims(), claim));
  RETURN_IF_ERROR(AdmitBesideCommands(capacity, Claims(), claim, policy_));
  if (health.free_bytes)
    RETURN_IF_ERROR(AdmitToFreeMemory(claim, *health.free_bytes, SpareMemory(health)));
  return claim;
}

absl::StatusOr<Worker*> Tenancy::Add(Worker worker) {
  ASSIGN_OR_RETURN(worker.gate, device_->gate().Take(GateUse(worker.claim),
                                                     FromProto(worker.join.supervisor())));
  workers_.push_back(std::move(worker));
  Replan();
  Worker& added = workers_.back();
  if (added.command()) {
    added.claim.fixed = added.orders.grant();
    Replan();
  }
  return &added;
}

absl::Status Tenancy::SetReservation(Worker& worker, const std::string& reserve) {
  v1::Request request = worker.join.request();
  request.set_reserve(reserve);
  const Capacity capacity = device_->info().capacity;
  ASSIGN_OR_RETURN(const Claim claim,
                   MakeClaim(capacity, worker.name(), worker.claim.realtime, request));
  std::vector<Claim> others = Claims();
  std::erase_if(others, [&](const Claim& other) { return other.name == worker.name(); });
  RETURN_IF_ERROR(Prefixed("refused", Admit(capacity, others, claim)));
  *worker.join.mutable_request() = request;
  worker.claim.reserve_sms = claim.reserve_sms;
  worker.claim.limit_sms = claim.limit_sms;
  Replan();
  return absl::OkStatus();
}

std::vector<std::string> Tenancy::SetPolicy(const Policy& policy) {
  policy_ = policy;
  return Replan();
}

std::vector<std::string> Tenancy::Replan() {
  plan_ = MakePlan(device_->info().capacity, Claims(), policy_);
  std::vector<std::string> restarted;
  auto grant = plan_.grants.begin();
  for (Worker& worker : workers_) {
    v1::Orders& orders = worker.orders;
    if (!Equal(*grant, orders.grant())) {
      const Environment cuda = device_->EnvironmentFor(*grant);
      orders.set_generation(orders.generation() + 1);
      if (!SameForLife(worker, *grant, cuda)) {
        orders.set_process_generation(orders.generation());
        restarted.push_back(worker.name());
      }
      *orders.mutable_grant() = *grant;
      *orders.mutable_environment() = {cuda.begin(), cuda.end()};
    }
    worker.claim.gating_kernels = grant->gate_kernels();
    worker.claim.gating_copies = grant->gate_copies();
    ++grant;
  }
  return restarted;
}

void Tenancy::ForgetJob(Worker& worker, int64_t now_ns) {
  if (!worker.job) return;
  ended_jobs_[worker.job->pid()] = now_ns;
  worker.job.reset();
  device_->Refresh();
  if (worker.command()) return;  // Its other processes may carry on.
  worker.generation = 0;
  worker.measured.reset();
}

void Tenancy::AdoptProcesses(const DeviceHealth& health, int64_t now_ns) {
  if (std::exchange(adopted_at_ns_, health.checked_at_ns) == health.checked_at_ns) return;
  std::set<pid_t> pids(health.census.clients.begin(), health.census.clients.end());
  if (health.processes && InInitialPidNamespace()) {
    for (const auto& [pid, bytes] : *health.processes) pids.insert(pid);
  }
  for (const Worker& worker : workers_) {
    for (const auto& [pid, member] : worker.family.members()) pids.erase(pid);
    if (worker.job && !worker.command()) pids.erase(worker.job->pid());
  }
  for (Worker& worker : workers_) {
    if (!worker.command()) continue;
    std::erase_if(pids,
                  [&](pid_t pid) { return worker.family.Adopt(pid, worker.Heads(), now_ns); });
    worker.family.Check(health);
  }
}

uint64_t Tenancy::SpareMemory(const DeviceHealth& health) const {
  uint64_t spare = 0;
  for (const Worker& worker : workers_) {
    if (!worker.claim.realtime || worker.claim.memory_bytes == 0) continue;
    uint64_t taken = 0;
    for (const pid_t pid : worker.Pids()) {
      if (health.processes && health.processes->contains(pid)) taken += health.processes->at(pid);
    }
    spare += worker.claim.memory_bytes - std::min(taken, worker.claim.memory_bytes);
  }
  return spare;
}

bool Tenancy::Learn(Worker& worker, const v1::SyncRequest& report, int64_t now_ns) {
  Claim& claim = worker.claim;
  const v1::Measured& measured = report.measured();
  bool changed = claim.realtime ? Follow(measured.run_us(), claim.run_ns)
                                : Follow(measured.span_us(), claim.span_ns);
  if (!worker.command()) return changed;
  worker.family.Update(report, worker.Heads(), now_ns);
  if (std::abs(measured.duty() - claim.duty) > 0.02) {
    claim.duty = std::clamp(measured.duty(), 0.0, 1.0);
    changed = true;
  }
  // Where the preload library has nothing to follow, the gate is used only around marked jobs.
  const bool followed = claim.job.preload() && worker.orders.grant().cpus().empty();
  if (!claim.linked && !followed && std::ranges::any_of(report.members(), &v1::Member::marks_jobs))
    claim.linked = changed = true;
  return changed;
}

void Tenancy::Update(Worker& worker, const v1::SyncRequest& report, int64_t now_ns) {
  worker.state = report.state();
  worker.heard_at_ns = now_ns;
  if (worker.job && !worker.job->Alive()) ForgetJob(worker, now_ns);
  if (!worker.job && report.has_job()) {
    // Only the supervisor's own child, since eviction will kill whatever is named here.
    const std::optional<ProcessInfo> info = DescribeProcess(report.job().pid());
    absl::StatusOr<Process> job = Process::Open(FromProto(report.job()));
    if (info && info->parent == worker.supervisor.pid() && job.ok()) worker.job = *std::move(job);
  }
  if (!worker.job || worker.job->pid() != report.job().pid() || !report.has_measured()) return;
  if (!worker.measured) {
    worker.measured_at_ns = now_ns;
    device_->Refresh();
  }
  worker.generation = report.generation();
  worker.measured = report.measured();
  if (Learn(worker, report, now_ns)) Replan();
}

std::list<Worker> Tenancy::Reap(int64_t now_ns) {
  const DeviceHealth health = device_->health();
  const int64_t checked_at_ns = health.checked_at_ns;
  AdoptProcesses(health, now_ns);
  std::erase_if(ended_jobs_, [&](auto& job) {
    return job.second + kSecond < (checked_at_ns == 0 ? now_ns : checked_at_ns);
  });
  std::list<Worker> gone;
  for (auto next = workers_.begin(); next != workers_.end();) {
    const auto worker = next++;
    if (worker->job && !worker->job->Alive()) ForgetJob(*worker, now_ns);
    for (const pid_t pid : worker->family.Reap()) ended_jobs_[pid] = now_ns;
    worker->claim.processes = std::max<uint32_t>(worker->family.members().size(), 1);
    const bool orphan = !worker->supervisor.Alive();
    if (orphan && !worker->job && worker->family.empty()) {
      gone.splice(gone.end(), workers_, worker);
      continue;
    }
    if (worker->command()) continue;  // Only its user ends a command.
    if (orphan) worker->state = v1::DRAINING;
    const bool encroaching =
        !worker->claim.realtime && worker->needs_supervisor() && worker->silent(now_ns);
    if (!worker->job || (!orphan && !encroaching)) {
      worker->untended_since_ns = 0;
    } else if (worker->untended_since_ns == 0) {
      worker->untended_since_ns = now_ns;
    }
  }
  for (const Worker& worker : gone)
    device_->gate().GiveBack(GateUse(worker.claim), worker.gate.slot());
  if (!gone.empty()) Replan();
  return gone;
}

v1::Orders Tenancy::OrdersFor(const Worker& worker) const {
  v1::Orders orders = worker.orders;
  orders.set_policy(policy_.name);
  const auto obstacle = std::ranges::find_if(
      workers_, [&](const Worker& other) { return MustWaitFor(worker, other); });
  orders.set_clear_to_run(obstacle == workers_.end());
  if (obstacle != workers_.end()) orders.set_waiting_for(obstacle->name());
  if (const auto notes = plan_.notes_for.find(worker.name()); notes != plan_.notes_for.end()) {
    orders.mutable_notes()->Add(notes->second.begin(), notes->second.end());
  }
  if (worker.command() || worker.state != v1::RUNNING) {
    for (const std::string& cause : WhyUnprotected(worker)) orders.add_unprotected(cause);
  }
  if (!worker.command()) return orders;
  if (const auto lapses = ProcessLapses(worker); !lapses.empty()) orders.set_escape(lapses[0]);
  if (!worker.claim.realtime) orders.set_spare_memory_bytes(SpareMemory(device_->health()));
  return orders;
}

// A bulk worker counts as protected when realtime workers are protected from it.
std::vector<std::string> Tenancy::WhyUnprotected(const Worker& worker) const {
  std::vector<std::string> causes =
      worker.claim.realtime ? NotInForce(Count::kThoseRunning) : ProcessLapses(worker);
  const v1::Grant& grant = worker.orders.grant();
  const auto own = [&](const std::string& lapse) { return lapse.starts_with(worker.name() + " "); };
  if (!worker.claim.realtime) std::ranges::copy_if(plan_.lapses, std::back_inserter(causes), own);
  if (policy_.partition == Policy::Partition::kNone && !policy_.gate) {
    causes.push_back(fmt::format("the {} policy keeps no SMs free and has no gate", policy_.name));
  } else if (worker.claim.realtime && grant.reserved_sms() == 0 && !grant.gate_kernels()) {
    causes.emplace_back("it has neither SMs kept free nor the gate");
  }
  return causes;
}

std::vector<std::string> Tenancy::Foreigners() const {
  std::set<pid_t> ours;
  for (const auto& [pid, ended_ns] : ended_jobs_) ours.insert(pid);
  for (const Worker& worker : workers_) {
    for (const pid_t pid : worker.Pids()) ours.insert(pid);
  }
  return Strangers(device_->health(), std::move(ours), InInitialPidNamespace());
}

std::vector<std::string> Tenancy::NotInForce(Count count) const {
  const DeviceHealth health = device_->health();
  std::vector<std::string> causes = WorkerLapses(workers_, health, count);
  if (policy_.mps && health.mps_state == v1::MPS_DEGRADED) causes.emplace_back("MPS is degraded");
  causes.insert(causes.end(), plan_.lapses.begin(), plan_.lapses.end());
  std::ranges::move(Foreigners(), std::back_inserter(causes));
  return causes;
}

void Tenancy::Describe(v1::Status& status) const {
  const DeviceInfo info = device_->info();
  const DeviceHealth health = device_->health();
  const std::vector<Claim> claims = Claims();
  const std::vector<std::string> causes = NotInForce(Count::kEveryWorker);

  v1::DeviceStatus& device = *status.add_devices();
  device.set_index(info.index);
  device.set_uuid(info.uuid);
  device.set_name(info.name);
  device.set_pci_address(info.pci_address);
  device.set_sms(info.capacity.sms);
  device.set_reserved_sms(ReservedSms(claims));
  device.set_memory_bytes(info.capacity.memory_bytes);
  device.set_promised_memory_bytes(PromisedMemory(claims));
  device.set_policy(policy_.name);
  device.set_mps_state(health.mps_state);
  device.set_mps_problem(health.mps_problem);
  if (health.daemon != 0) device.set_mps_pipe_directory(device_->pipe_directory());
  device.set_mps_daemon_pid(health.daemon);
  device.set_mps_server_pid(health.census.server);
  device.mutable_mps_client_pids()->Add(health.census.clients.begin(), health.census.clients.end());
  device.set_in_force(causes.empty());
  device.mutable_not_in_force()->Add(causes.begin(), causes.end());
  device.mutable_notes()->Add(plan_.notes.begin(), plan_.notes.end());
  device.set_headroom_sms(info.capacity.headroom_sms);
  if (health.free_bytes) device.set_free_memory_bytes(*health.free_bytes);
  if (!experiment.empty()) device.add_notes("`gpuctl evaluate` is using it");
  if (!info.capacity.host() && !health.processes) {
    device.add_notes("NVML does not answer, so foreign processes go unnoticed");
  }

  for (const Worker& worker : workers_) {
    v1::WorkerStatus& described = *status.add_workers();
    DescribeWorker(worker, described);
    if (worker.command()) DescribeEnforcement(worker, described);
    if (worker.command() && !worker.supervisor.Alive()) {
      device.add_notes(worker.name() +
                       "'s gpuworker has ended, so it keeps its share and reports nothing");
    }
    described.set_device(info.uuid);
    described.set_in_force(causes.empty());
  }
}

absl::StatusOr<size_t> SelectTenancy(const std::vector<Tenancy>& tenancies, std::string_view text) {
  std::vector<DeviceInfo> devices;
  devices.reserve(tenancies.size());
  for (const Tenancy& tenancy : tenancies) devices.push_back(tenancy.device().info());
  return SelectDevice(devices, text);
}

}  // namespace gpulane
