#include "server/workers/inspector.h"

#include <algorithm>

#include "common/reports/objectives.h"
#include "server/mechanisms/mechanisms.h"
#include "server/policy/admission.h"
#include "server/workers/usage.h"
#include "server/workers/yielding_text.h"

namespace gpulane {
namespace {

// A library's report comes through gpuworker, and so later than the sight of its process.
constexpr int64_t kReportDelayNs = 300 * kMillisecond;

void Append(const Findings& more, Findings& findings) {
  findings.insert(findings.end(), more.begin(), more.end());
}

Findings About(const GpuShare& share, Findings findings) {
  std::erase_if(findings, [&](const Finding& one) { return one.worker() != share.claim.name; });
  return findings;
}

}  // namespace

ShareEvidence Inspector::EvidenceOf(const GpuShare& share) const {
  const Worker& worker = *share.worker;
  ShareEvidence evidence{share.claim, share.orders.grant(), {}, !worker.orphan};
  for (const auto& [pid, member] : worker.processes.members()) {
    if (!member.IsOn(share.part)) continue;
    evidence.processes.push_back(
        {.pid = pid,
         .report =
             member.reports.empty() ? std::nullopt : std::optional(member.reports.at(share.part)),
         .unlisted = member.unlisted,
         .silent = !member.ever_reported && !worker.orphan &&
                   worker.heard_at_ns > member.known_since_ns + kReportDelayNs});
  }
  const std::optional<WatchedProcess>& job = worker.processes.job();
  if (worker.command() || !job || !share.measured || !share.up_to_date() || worker.leaving())
    return evidence;
  const MpsHealth& mps = gpu_.health.mps;
  ProcessEvidence& process = evidence.processes.emplace_back();
  process.report.emplace().set_sms(share.measured->sms());
  process.report->set_mps(share.measured->mps());
  process.unlisted = mps.state == v1::MPS_READY &&
                     gpu_.health.checked_at_ns > share.measured_at_ns &&
                     std::ranges::count(mps.census.clients, job->pid()) == 0;
  return evidence;
}

std::optional<Finding> Inspector::Lag(const GpuShare& share) const {
  const Worker& worker = *share.worker;
  const bool has_job = worker.processes.job().has_value();
  if (worker.absent() || (worker.leaving() && (!has_job || share.up_to_date())))
    return std::nullopt;
  if (!share.up_to_date() && (worker.silent(now_ns_) || worker.orphan)) {
    return Found(Finding::SUPERVISOR_SILENT,
                 {.worker = worker.name(),
                  .count = static_cast<uint32_t>(worker.processes.supervisor().pid())});
  }
  if ((worker.command() && worker.orphan) || (share.up_to_date() && share.measured && has_job))
    return std::nullopt;
  return Found(Finding::TAKING_UP_GRANT, {worker.name()});
}

Findings Inspector::ProcessLapses(const GpuShare& share) const {
  Findings lapses = VerifyShare(gpu_.info, EvidenceOf(share));
  for (const auto& [pid, gpu] : share.worker->strays)
    lapses.push_back(
        Found(Finding::ON_ANOTHER_GPU, {.worker = share.claim.name, .pid = pid, .detail = gpu}));
  return lapses;
}

Findings Inspector::Foreigners() const {
  const DeviceHealth& health = gpu_.health;
  Findings found;
  std::set<pid_t> known = tracker_.KnownPids();
  if (health.mps.census.server != 0) known.insert(health.mps.census.server);
  const auto note = [&](pid_t pid, Finding::Kind kind) {
    // The check may be older than the process's end.
    if (!known.insert(pid).second || !table_.Exists(pid)) return;
    found.push_back(
        Found(kind, {.pid = pid, .detail = table_.Describe(pid).value_or(ProcessInfo()).command}));
  };
  for (const pid_t pid : health.mps.census.clients) note(pid, Finding::FOREIGN_MPS_CLIENT);
  if (!health.processes) return found;
  // NVML gives pids as seen from outside any container. Inside one, only their number can be
  // compared.
  if (table_.HasHostPids()) {
    for (const auto& [pid, bytes] : *health.processes) note(pid, Finding::FOREIGN_PROCESS);
  } else if (health.processes->size() > known.size()) {
    found.push_back(Found(Finding::UNSEEN_FOREIGN_PROCESS));
  }
  return found;
}

Findings Inspector::Lapses(Count count) const {
  Findings lapses;
  for (const GpuShare* share : gpu_.shares()) {
    if (count == Count::kThoseRunning && !share->measured) continue;
    if (const std::optional<Finding> lag = Lag(*share)) lapses.push_back(*lag);
    Append(ProcessLapses(*share), lapses);
    if (gpu_.gate().AwaitedNs(share->worker->session, now_ns_) > 2 * kSecond)
      lapses.push_back(Found(Finding::SHARED_MEMORY_AWAITED, {share->claim.name}));
  }
  Append(VerifyDevice(gpu_.info, gpu_.policy(), gpu_.health), lapses);
  Append(gpu_.plan().lapses, lapses);
  Append(Foreigners(), lapses);
  return lapses;
}

// A bulk worker counts as protected when realtime workers are protected from it.
Findings Inspector::WhyUnprotected(const GpuShare& share) const {
  const Claim& claim = share.claim;
  Findings causes = claim.realtime ? Lapses(Count::kThoseRunning) : ProcessLapses(share);
  if (!claim.realtime) Append(About(share, gpu_.plan().lapses), causes);
  const Policy& policy = gpu_.policy();
  const v1::Grant& grant = share.orders.grant();
  if (policy.partition == Policy::Partition::kNone && !policy.gate) {
    causes.push_back(Found(Finding::POLICY_DOES_NOT_PROTECT, {.detail = policy.name}));
  } else if (claim.realtime && !claim.level && grant.reserved_sms() == 0 && !grant.gate_kernels() &&
             !grant.preempts()) {
    causes.push_back(Found(Finding::NO_PROTECTION));
  }
  return causes;
}

const GpuShare* Inspector::Awaited(const GpuShare& share) const {
  for (const GpuShare* other : gpu_.shares()) {
    const Worker& worker = *other->worker;
    if (other == &share || other->up_to_date() || worker.absent()) continue;
    if (MustWaitFor(share.claim.realtime,
                    {.realtime = worker.realtime(),
                     .command = worker.command(),
                     .has_process = worker.processes.job().has_value(),
                     .suspended = worker.processes.Suspended(),
                     .starting = worker.state != v1::ENDED && !worker.silent(now_ns_)}))
      return other;
  }
  return nullptr;
}

void Inspector::AddYielding(const GpuShare& share, v1::Orders& orders) const {
  const Worker& worker = *share.worker;
  orders.set_parked(worker.parked());
  if (worker.parked()) *orders.mutable_parked_bytes() = worker.yielding.bytes();
  orders.set_evicted(worker.sent_off());
  orders.set_no_room(share.no_room);
  const Doing doing = DoingOf(share, gpu_, now_ns_);
  if (share.claim.awaits_memory || worker.sent_off() || worker.parked())
    orders.set_obstacle(doing.text);
  if (!doing.in_transition) orders.set_activity(doing.text);
}

v1::Orders Inspector::OrdersFor(const GpuShare& share) const {
  const Worker& worker = *share.worker;
  v1::Orders orders = share.orders;
  orders.set_stop(worker.told_to_stop());
  orders.set_policy(gpu_.policy().name);
  if (share.advice) *orders.mutable_advice() = *share.advice;
  orders.set_reserve(worker.join.request().reserve());
  if (orders.grant().mps()) orders.set_obstacle(gpu_.health.mps.problem);
  AddYielding(share, orders);
  const GpuShare* awaited = Awaited(share);
  orders.set_clear_to_run(awaited == nullptr);
  if (awaited != nullptr) orders.set_waiting_for(awaited->claim.name);
  for (const Finding& note : About(share, gpu_.plan().notes)) {
    // That one changes nothing that its user could do.
    if (note.kind() != Finding::RESERVATION_LENT) *orders.add_notes() = note;
  }
  if (worker.command() || worker.state != v1::RUNNING) {
    for (const Finding& cause : WhyUnprotected(share)) *orders.add_unprotected() = cause;
  }
  if (!share.claim.job.objectives().empty()) {
    orders.set_bulk_aside(
        BulkIsAside(gpu_.info.capacity, share.claim, orders.grant(), gpu_.Claims()) &&
        Lapses(Count::kThoseRunning).empty());
  }
  if (!worker.command()) return orders;
  if (const Findings lapses = ProcessLapses(share); !lapses.empty())
    *orders.mutable_escape() = lapses[0];
  orders.set_spare_memory_bytes(gpu_.SpareMemory(&share));
  return orders;
}

void Inspector::DescribeWorker(const GpuShare& share, v1::WorkerStatus& status) const {
  const Worker& worker = *share.worker;
  status.set_name(worker.name());
  status.set_class_(worker.join.class_());
  status.set_device(gpu_.info.uuid);
  status.set_workload(worker.join.workload());
  status.set_state(worker.ShownState());
  status.set_pid(worker.processes.supervisor().pid());
  status.set_uid(worker.uid);
  status.set_job_pid(worker.processes.job().value_or(WatchedProcess()).pid());
  *status.mutable_asked() = worker.join.request();
  if (worker.realtime() && status.asked().reserve().empty())
    status.mutable_asked()->set_reserve(kDefaultReserve);
  *status.mutable_granted() = share.orders.grant();
  const Doing doing = DoingOf(share, gpu_, now_ns_);
  status.set_activity(doing.text);
  status.set_in_transition(doing.in_transition);
  status.set_parking_problem(worker.yielding.problem());
  if (share.measured) *status.mutable_measured() = *share.measured;
  for (const auto& [pid, member] : worker.processes.members()) {
    if (member.IsOn(share.part)) status.add_device_pids(pid);
  }
  *status.mutable_objectives() = BlankReports(share.claim.job);
  Judge(share.recent_requests.At(now_ns_), share.requests_problem, *status.mutable_objectives());
  if (gpu_.health.processes && table_.HasHostPids())
    status.set_used_memory_bytes(gpu_.UsedMemory(share));
  if (const std::optional<double> part =
          TimeShareOf(share, gpu_.shares(), gpu_.info.capacity.bulk_minimum_share, now_ns_))
    status.set_time_share(*part);
  if (worker.command()) DescribeParts(gpu_.info, EvidenceOf(share), status);
}

void Inspector::Describe(v1::DeviceStatus& device) const {
  const DeviceInfo& info = gpu_.info;
  const DeviceHealth& health = gpu_.health;
  const std::vector<Claim> claims = gpu_.Claims();
  const Findings lapses = Lapses(Count::kEveryWorker);
  Findings notes = gpu_.plan().notes;
  if (!gpu_.experiment.empty()) notes.push_back(Found(Finding::EVALUATION_RUNNING));
  if (!info.capacity.host() && !health.processes) notes.push_back(Found(Finding::NVML_SILENT));
  for (const GpuShare* share : gpu_.shares()) {
    if (share->worker->command() && share->worker->orphan)
      notes.push_back(Found(Finding::SUPERVISOR_ENDED, {share->claim.name}));
  }
  // That is for its admission. Once there is such a job, that job's own note says it.
  std::erase_if(notes, [](const Finding& note) {
    return note.kind() == Finding::SEVERAL_GPUS_SLOW_SMALL_JOBS;
  });

  device.set_index(info.index);
  device.set_uuid(info.uuid);
  device.set_name(info.name);
  device.set_pci_address(info.pci_address);
  device.set_sms(info.capacity.sms);
  device.set_reserved_sms(ReservedSms(claims));
  device.set_memory_bytes(info.capacity.memory_bytes);
  device.set_promised_memory_bytes(PromisedMemory(claims));
  device.set_policy(gpu_.policy().name);
  device.set_mps_state(health.mps.state);
  device.set_mps_problem(health.mps.problem);
  if (health.mps.daemon != 0) device.set_mps_pipe_directory(info.mps_pipes);
  device.set_mps_daemon_pid(health.mps.daemon);
  device.set_mps_server_pid(health.mps.census.server);
  device.mutable_mps_client_pids()->Add(health.mps.census.clients.begin(),
                                        health.mps.census.clients.end());
  device.set_in_force(lapses.empty());
  // The public API has these as sentences.
  for (const Finding& lapse : lapses) device.add_not_in_force(FindingText(lapse));
  for (const Finding& note : notes) device.add_notes(FindingText(note));
  device.set_preemption(info.capacity.preemption);
  device.set_switch_us(static_cast<double>(info.capacity.switch_ns) / 1e3);
  device.set_headroom_sms(info.capacity.headroom_sms);
  if (health.free_bytes) device.set_free_memory_bytes(*health.free_bytes);
}

}  // namespace gpulane
