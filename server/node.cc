#include "server/node.h"

#include "common/base/log.h"
#include "common/cli/command_line.h"
#include "common/os/files.h"
#include "common/os/wait.h"
#include "server/devices/discovery.h"
#include "server/mechanisms/mps/spare_pipes.h"
#include "server/workers/recovery.h"

namespace gpulane {
namespace {

// How long a fresh look at the devices may take; after that the last one serves.
constexpr int64_t kRefreshNs = 500 * kMillisecond;

// Workers call at least once a second while their coordinator is away.
constexpr int64_t kLedgerDeadlineNs = 5 * kSecond;

absl::StatusOr<HeldLock> LockState(const std::filesystem::path& directory) {
  if (const absl::Status made = MakePrivateDirectory(directory); !absl::IsResourceExhausted(made))
    RETURN_IF_ERROR(made);
  absl::StatusOr<UniqueFd> lock = LockFile(directory / "lock");
  if (lock.ok()) return HeldLock(directory / "lock", *std::move(lock));
  // A disk too full for the lock has no room for history either, and must not stop protection.
  if (!absl::IsResourceExhausted(lock.status())) return HeldLock();
  return Failed(
      "another gpucoordinator keeps its state in {}; stop it, or choose another --state-dir",
      directory.string());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Node>> Node::Open(Options options) {
  ASSIGN_OR_RETURN(const std::vector<DeviceInfo> found, DiscoverDevices(options.devices));
  Foundation foundation;
  std::filesystem::path policy_file;
  if (!options.temporary) {
    ASSIGN_OR_RETURN(foundation.state_lock, LockState(options.device.state_directory));
    // CPU figures must never turn up among GPU figures.
    options.history.path = options.device.state_directory /
                           (found[0].capacity.host() ? "history-host.db" : "history.db");
    policy_file =
        options.device.state_directory / (found[0].capacity.host() ? "policy-host" : "policy");
  }
  const auto& store = foundation.store = std::make_unique<ReportStore>(options.history);
  std::vector<std::unique_ptr<Device>> opened;
  for (const DeviceInfo& info : found) {
    ASSIGN_OR_RETURN(opened.emplace_back(), Device::Open(info, options.device, store->events(),
                                                         *foundation.roster_changed));
    if (info.capacity.host()) {
      Log("{}: CPU threads stand in for a GPU, and MPS is not in use", info.name);
    } else {
      Log("{}: {}, {} SMs, {}", info.Label(), info.name, info.capacity.sms, info.uuid);
    }
  }
  PolicyMemory memory(policy_file, store->spool(), options.policy_given ? options.policy.name : "");
  options.policy = FindPolicy(memory.chosen()).value_or(options.policy);
  std::unique_ptr<Node> node(
      new Node(std::move(foundation), std::move(opened), std::move(memory), options));
  RETURN_IF_ERROR(node->TakeOver(options.temporary));
  node->slow_thread_ =
      std::jthread([self = node.get()](const std::stop_token& stop) { self->TendSlowly(stop); });
  return node;
}

absl::Status Node::TakeOver(bool temporary) {
  RETURN_IF_ERROR(RestoreWorkers(workers_));
  if (temporary &&
      workers_.Count([](const Worker& worker) { return worker.join.experiment().empty(); }) > 0) {
    return Failed(
        "workers are running without their coordinator; start `gpucoordinator` again, or stop "
        "them");
  }
  RETURN_IF_ERROR(policies_.Start());
  workers_.With([&](WorkerTable& table) {
    // However long that took, no worker could have been heard meanwhile.
    for (Worker* worker : table.Select(AnyWorker)) {
      worker->heard_at_ns = NowNs();
      worker->untended_since_ns = 0;
    }
    for (Waiter& waiter : table.queue().waiters()) waiter.heard_at_ns = NowNs();
  });
  ledger_deadline_ns_ = NowNs() + kLedgerDeadlineNs;
  return absl::OkStatus();
}

bool Node::Serve(Asker& asker) {
  for (const auto& device : devices_) {
    if (const std::optional<bool> served = device->gate().Serve(asker)) return *served;
  }
  asker.Refuse(abi::Handout::kUnknownWorker);
  return true;
}

void Node::AwaitLedger() {
  if (ledger_complete_) return;
  WaitUntil([&] { return AllAreBack(workers_); }, ledger_deadline_ns_ - NowNs());
}

void Node::Tend() {
  parker_.Tend();
  if (!ledger_complete_ && (NowNs() > ledger_deadline_ns_ || AllAreBack(workers_))) {
    CollectLeftovers(workers_);
    store_->CloseAbandoned();
    ledger_complete_ = true;
  }
  store_->events().Flush();
  if (NowNs() - renewed_ns_ < kSecond) return;
  renewed_ns_ = NowNs();
  state_lock_.Renew().IgnoreError();
  workers_.queue_records().Renew();
  for (size_t i = 0; i < devices_.size(); ++i) {
    devices_[i]->RenewFiles();
    workers_.records(i).Renew();
  }
}

void Node::TendSlowly(const std::stop_token& stop) {
  StrayFinder strays;
  for (int round = 0; !stop.stop_requested(); ++round) {
    stopper_.EndUntendedJobs();
    if (round % 3 == 0) FindUnreaped(workers_);
    if (round % 10 == 5) NoteDescendants(workers_);
    if (round % 10 == 0) strays.Find(workers_, other_gpus_.processes());
    policies_.Tend(/*renew=*/round % 10 == 0);
    WaitUntil([&] { return stop.stop_requested(); }, 100 * kMillisecond, 25 * kMillisecond);
  }
}

void Node::AwaitPipes() {
  if (std::ranges::any_of(devices_, [](const auto& device) {
        return device->health().mps.daemon != 0 && !HasSocket(device->pipe_directory());
      }))
    CheckDevices();
}

void Node::CheckDevices() {
  const int64_t asked_at_ns = NowNs();
  for (const auto& device : devices_) device->Refresh();
  for (const auto& device : devices_) device->AwaitCheck(asked_at_ns, asked_at_ns + kRefreshNs);
}

v1::Status Node::Describe() {
  return workers_.With([&](const WorkerTable& table) {
    v1::Status status;
    table.Describe(NowNs(), status);
    for (size_t i = 0; i < devices_.size(); ++i) {
      if (const std::string problem = workers_.records(i).problem(); !problem.empty())
        status.add_problems(problem);
    }
    return status;
  });
}

v1::Status Node::Status() {
  CheckDevices();
  v1::Status status = Describe();
  status.set_cpu_figures(on_host());
  status.set_policy(policy().name);
  status.set_version(std::string(Version()));
  if (const std::string problem = store_->problem(); !problem.empty()) status.add_problems(problem);
  return status;
}

absl::StatusOr<v1::Report> Node::Report(const v1::GetReportRequest& request) {
  std::map<std::string, v1::WorkerState> states;  // Where its gpuworker cannot say.
  workers_.With([&](const WorkerTable& table) {
    for (const Worker* worker : table.Select(AnyWorker)) {
      const v1::WorkerState shown = worker->ShownState();
      if (worker->join.experiment() == request.experiment() && shown != worker->state)
        states[worker->name()] = shown;
    }
  });
  ASSIGN_OR_RETURN(v1::Report report, store_->Read(request));
  for (v1::WorkerReport& worker : *report.mutable_workers()) {
    if (worker.state() != v1::ENDED && states.contains(worker.name()))
      worker.set_state(states[worker.name()]);
  }
  report.set_cpu_figures(on_host());
  report.set_policy(policy().name);
  return report;
}

absl::StatusOr<v1::Trace> Node::Trace(const v1::GetTraceRequest& request,
                                      const std::function<bool()>& cancelled) {
  ASSIGN_OR_RETURN(v1::Trace trace,
                   sessions_.Trace(request, [&] { return policies_.closed() || cancelled(); }));
  trace.set_cpu_figures(on_host());
  trace.set_policy(policy().name);
  return trace;
}

std::set<std::string> Node::OwnedGpus() const {
  std::set<std::string> uuids;
  for (const auto& device : devices_) {
    if (!on_host()) uuids.insert(device->info().uuid);
  }
  return uuids;
}

absl::StatusOr<v1::Stopped> Node::Shutdown() {
  sessions_.SetAdmitting(false);
  const v1::Stopped waiting = stopper_.StopWaiting([](const Waiter& /*waiter*/) { return true; });
  absl::StatusOr<v1::Stopped> stopped = stopper_.Stop(AnyWorker);
  if (stopped.ok()) stopped->MergeFrom(waiting);
  const absl::Status outcome = stopped.ok() ? policies_.ShutDown() : stopped.status();
  if (outcome.ok()) return stopped;
  sessions_.SetAdmitting(!policies_.closed());
  return Failed("not shut down: {}. End those processes, and try again", Message(outcome));
}

void Node::PrepareToExit() {
  store_->events().Note(v1::Event::COORDINATOR, "", "",
                        policies_.closed() ? "it has been shut down" : "it is exiting");
  policies_.Close();
  sessions_.SetAdmitting(false);
  stopper_.Stop([](const Worker& worker) { return !worker.join.experiment().empty(); })
      .IgnoreError();
  // One `kill` or Ctrl-C often reaches the workers too.
  WaitUntil([&] { return workers_.Count(AnyWorker) == 0; }, 500 * kMillisecond);
  WaitUntil([&] { return workers_.Count(&Worker::leaving) == 0; }, 10 * kSecond);
  stopper_.GiveUp();
}

void Node::Release() {
  slow_thread_ = {};
  policies_.Release();
}

}  // namespace gpulane
