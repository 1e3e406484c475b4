#include "server/registry/tenancy.h"

#include <algorithm>
#include <cmath>

#include "common/reports/grant_text.h"
#include "common/wire/process_id.h"
#include "common/wire/proto_equal.h"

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

GateSlots::Use GateUse(const Claim& claim) {
  if (claim.realtime) return GateSlots::Use::kHolder;
  if (claim.mixed()) return GateSlots::Use::kMixedLane;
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
  // Before it can run.
  for (Worker& other : workers_) {
    if (other.controller) Steer(other, {}, /*stalled=*/false, NowNs());
  }
  Replan();
  Worker& added = workers_.back();
  if (added.command()) {
    added.claim.fixed = added.orders.grant();
    Replan();
  }
  return &added;
}

absl::StatusOr<Worker*> Tenancy::TakeBack(Worker worker) {
  const ProcessIdentity owner = FromProto(worker.join.supervisor());
  if (!device_->gate().Reclaim(GateUse(worker.claim), worker.gate, owner)) {
    if (!worker.lost_gate) worker.lost_gate = worker.gate;
    ASSIGN_OR_RETURN(worker.gate, device_->gate().Take(GateUse(worker.claim), owner));
  }
  // Its evaluation has ended with the coordinator.
  if (!worker.join.experiment().empty()) worker.orders.set_stop(true);
  return &workers_.emplace_back(std::move(worker));
}

absl::StatusOr<std::string> Tenancy::Restore() {
  std::vector<std::string> damaged;
  ASSIGN_OR_RETURN(const std::vector<v1::WorkerRecord> records, records_.Load(damaged));
  std::string policy;
  for (const v1::WorkerRecord& record : records) {
    absl::StatusOr<Worker> worker = WorkerFrom(record, device_->info().capacity);
    const absl::StatusOr<Worker*> taken =
        worker.ok() ? TakeBack(*std::move(worker)) : worker.status();
    if (!taken.ok()) damaged.push_back(device_->records_directory() / record.session());
    if (!taken.ok() || (*taken)->gone()) continue;
    if (record.first_policy() == first_policy_ && record.join().experiment().empty())
      policy = record.policy();
    if (device_->info().capacity.host()) continue;
    device_->Assume({.highest_priority = record.highest_priority(),
                     .pool_step = record.pool_step(),
                     .least_cluster_pool = record.least_cluster_pool()});
  }
  for (const std::string& path : damaged) {
    journal_->Fault(device_->info().uuid,
                    path + " is damaged; if its worker lives, it will bring its own record");
  }
  return policy;
}

absl::StatusOr<Worker*> Tenancy::Resume(const v1::WorkerRecord& record) {
  const Capacity capacity = device_->info().capacity;
  ASSIGN_OR_RETURN(Worker worker, WorkerFrom(record, capacity));
  RETURN_IF_ERROR(Admit(capacity, Claims(), worker.claim));
  ASSIGN_OR_RETURN(Worker* const taken, TakeBack(std::move(worker)));
  Replan();
  return taken;
}

void Tenancy::Save(Worker& worker) {
  const DeviceInfo device = device_->info();
  v1::WorkerRecord shared;
  if (worker.measured && worker.measured->mps() && mps_server_.pid() != 0)
    *shared.mutable_mps_server() = mps_server_;
  shared.set_policy(policy_.name);
  shared.set_first_policy(first_policy_);
  shared.set_highest_priority(device.capacity.highest_priority);
  shared.set_pool_step(device.capacity.pool_step);
  shared.set_least_cluster_pool(device.capacity.least_cluster_pool);
  const absl::Status saved = records_.Save(worker, shared);
  if (saved.ok()) return;
  const bool known = !record_problem_.empty();
  record_problem_ = Message(saved) + "; after a restart, only workers that answer would be known";
  if (!known) journal_->Fault(device.uuid, record_problem_);
}

void Tenancy::RenewFiles() {
  device_->RenewFiles();
  bool removed = false;
  for (Worker& worker : workers_) {
    if (worker.record.empty() || records_.Has(worker)) continue;
    worker.record.clear();
    removed = true;
  }
  if (removed)
    journal_->Fault(device_->info().uuid, device_->records_directory().string() +
                                              " has lost workers' records; writing them again");
  if (!removed && record_problem_.empty()) return;
  for (Worker& worker : workers_) Save(worker);
  if (std::ranges::all_of(workers_, [&](const Worker& worker) { return records_.Has(worker); }))
    record_problem_.clear();
}

absl::Status Tenancy::SetReservation(Worker& worker, const std::string& reserve) {
  v1::Request request = worker.join.request();
  request.set_reserve(reserve);
  const Capacity capacity = device_->info().capacity;
  ASSIGN_OR_RETURN(Claim claim, MakeClaim(capacity, worker.name(), worker.claim.realtime, request));
  claim.job = worker.claim.job;
  std::vector<Claim> others = Claims();
  std::erase_if(others, [&](const Claim& other) { return other.name == worker.name(); });
  RETURN_IF_ERROR(Prefixed("refused", Admit(capacity, others, claim)));
  *worker.join.mutable_request() = request;
  worker.claim.reserve_sms = claim.reserve_sms;
  worker.claim.limit_sms = claim.limit_sms;
  worker.ForgetSteering();
  Replan();
  return absl::OkStatus();
}

std::vector<std::string> Tenancy::SetPolicy(const Policy& policy) {
  if (!policy.steered) std::ranges::for_each(workers_, &Worker::ForgetSteering);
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
    // Before the worker can learn of it, so that no later coordinator gives out that generation
    // again.
    Save(worker);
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

void Tenancy::FollowHealth(int64_t now_ns) {
  if (device_->checked_at_ns() == health_.checked_at_ns) return;
  const uint64_t known_losses = std::exchange(health_, device_->health()).losses;
  AdoptProcesses(now_ns);
  const pid_t server = health_.census.server;
  const bool new_server = server != 0 && server != mps_server_.pid();
  if (new_server) mps_server_ = ToProto(DescribeProcess(server).value_or(ProcessInfo()).identity);
  if (health_.losses == known_losses && !new_server) return;
  for (Worker& worker : workers_) {
    const std::vector<pid_t> pids = worker.Pids();
    if (health_.losses != known_losses &&
        std::ranges::find_first_of(pids, health_.lost_clients) != pids.end()) {
      worker.orders.set_losses(worker.orders.losses() + 1);
      worker.orders.set_fault(health_.census.fault);
    }
    Save(worker);
  }
}

void Tenancy::AdoptProcesses(int64_t now_ns) {
  const DeviceHealth& health = health_;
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
    Save(worker);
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
  const auto recorded = [&] {
    return std::tuple(worker.state, worker.generation, worker.job_id.pid(),
                      worker.family.members().size());
  };
  const auto before = recorded();
  FollowHealth(now_ns);
  worker.state = report.state();
  worker.heard_at_ns = now_ns;
  worker.activity.Add(report, now_ns);
  if (worker.job && worker.job->pid() != report.job().pid() && !worker.job->Alive())
    ForgetJob(worker, now_ns);
  if (!worker.job && report.has_job()) {
    // Only the supervisor's own child, since eviction will kill whatever is named here.
    const std::optional<ProcessInfo> info = DescribeProcess(report.job().pid());
    absl::StatusOr<Process> job = Process::Open(FromProto(report.job()));
    if (info && info->parent == worker.supervisor.pid() && job.ok()) {
      worker.job = *std::move(job);
      worker.job_id = report.job();
      if (worker.orders.grant().mps()) device_->SetOccupied(true);
    }
  }
  if (worker.job && worker.job->pid() == report.job().pid() && report.has_measured()) {
    if (!worker.measured) {
      worker.measured_at_ns = now_ns;
      device_->Refresh();
    }
    worker.generation = report.generation();
    worker.measured = report.measured();
    if (Learn(worker, report, now_ns)) Replan();
  }
  if (recorded() != before) Save(worker);
}

void Tenancy::Steer(Worker& worker, const JobStats& jobs, bool stalled, int64_t now_ns) {
  Claim& claim = worker.claim;
  if (!policy_.steered || !claim.realtime || claim.job.deadline_ns() <= 0) return;
  if (!worker.controller && worker.state != v1::RUNNING) return;
  if (!worker.controller) worker.controller.emplace(device_->info().capacity, claim, now_ns);
  const std::string decision = worker.controller->Observe(now_ns, jobs, RivalsOf(claim, Claims()),
                                                          stalled || worker.state != v1::RUNNING);
  claim.rung = worker.controller->rung();
  if (decision.empty()) return;
  Replan();
  journal_->Note(v1::Event::DECISION, device_->info().uuid, worker.name(),
                 fmt::format("for {}, auto {}; it now has {}", worker.name(), decision,
                             GrantText(worker.orders.grant())));
}

bool Tenancy::FollowProcesses(Worker& worker, int64_t now_ns) {
  if (worker.job && !worker.job->Alive()) ForgetJob(worker, now_ns);
  for (const pid_t pid : worker.family.Reap()) ended_jobs_[pid] = now_ns;
  worker.claim.processes = std::max<uint32_t>(worker.family.members().size(), 1);
  const bool orphan = worker.orphan = !worker.supervisor.Alive();
  if (orphan && !worker.job && worker.family.empty()) return true;

  bool untended = false;
  if (worker.command()) {
    // Only its user ends a command, unless it has lost its context and keeps MPS from recovering.
    untended = (orphan || worker.silent(now_ns)) && health_.census.fault && worker.orders.fault();
  } else if (worker.job) {
    if (orphan) worker.state = v1::DRAINING;
    untended = orphan ||
               (!worker.claim.realtime && worker.needs_supervisor() && worker.silent(now_ns)) ||
               (worker.silent(now_ns) && health_.census.fault && worker.orders.fault());
  }
  if (!untended || worker.untended_since_ns == 0) worker.untended_since_ns = untended ? now_ns : 0;
  return false;
}

std::list<Worker> Tenancy::Reap(int64_t now_ns) {
  FollowHealth(now_ns);
  std::erase_if(ended_jobs_, [&](auto& job) {
    return job.second + kSecond < (health_.checked_at_ns == 0 ? now_ns : health_.checked_at_ns);
  });
  std::list<Worker> gone;
  for (auto next = workers_.begin(); next != workers_.end();) {
    const auto worker = next++;
    if (FollowProcesses(*worker, now_ns)) gone.splice(gone.end(), workers_, worker);
  }
  device_->SetOccupied(std::ranges::any_of(workers_, [](const Worker& worker) {
    return worker.orders.grant().mps() && (worker.job || !worker.family.empty());
  }));
  for (Worker& worker : gone) {
    device_->gate().Vacate(GateUse(worker.claim), worker.gate.slot());
    worker.jobs_in_all = device_->gate().JobsOf(GateUse(worker.claim), worker.gate.slot());
    worker.parting = ReadParting(worker);
  }
  if (!gone.empty()) Replan();
  return gone;
}

void Tenancy::Dismiss(const Worker& worker) {
  device_->gate().GiveBack(GateUse(worker.claim), worker.gate.slot());
  records_.Remove(worker);
}

absl::StatusOr<size_t> SelectTenancy(const std::vector<Tenancy>& tenancies, std::string_view text) {
  std::vector<DeviceInfo> devices;
  devices.reserve(tenancies.size());
  for (const Tenancy& tenancy : tenancies) devices.push_back(tenancy.device().info());
  return SelectDevice(devices, text);
}

}  // namespace gpulane
