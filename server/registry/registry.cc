#include "server/registry/registry.h"

#include <algorithm>
#include <random>

#include "common/grant_text.h"
#include "common/log.h"
#include "common/process_id.h"
#include "common/report_text.h"
#include "common/text.h"
#include "common/units.h"

namespace gpulane {
namespace {

constexpr size_t kLongestNameBytes = 64;

// Workers call often while few, and no more than 500 times a second between them when many.
uint32_t SyncIntervalMs(size_t workers, bool waiting) {
  return std::max<uint32_t>(waiting ? 20 : 100, 2 * workers);
}

absl::Status CheckName(const char* what, const std::string& text) {
  if (text.size() <= kLongestNameBytes && Printable(text) == text) return absl::OkStatus();
  return Invalid("a worker's {} must be at most {} bytes of text, without control characters", what,
                 kLongestNameBytes);
}

absl::StatusOr<Process> OpenSupervisor(const v1::ProcessId& id) {
  absl::StatusOr<Process> process = Process::Open(FromProto(id));
  const std::optional<ProcessInfo> info = DescribeProcess(id.pid());
  if (!process.ok() || !info) {
    return Failed(
        "the coordinator cannot see this worker's process ({}); run both on one machine, in one "
        "pid namespace",
        id.pid());
  }
  // Another user's client would hang in cuInit until this user's had all gone.
  if (info->uid != geteuid()) {
    return Failed(
        "this worker runs as uid {} and the coordinator as uid {}, and MPS serves one user at a "
        "time; run both as the same user",
        info->uid, geteuid());
  }
  return process;
}

}  // namespace

Registry::Filter Named(const std::string& name) {
  return [name](const Worker& worker) {
    return worker.name() == name && worker.join.experiment().empty();
  };
}

Registry::Filter InSession(const std::string& session) {
  return [session](const Worker& worker) { return worker.session == session; };
}

absl::Status NoSuchWorker(const std::string& name) {
  return NotFound("no running worker is named \"{}\"; `gpuctl status` lists them", Printable(name));
}

absl::Status UnknownSession() {
  return NotFound("this coordinator does not know the worker, which must be restarted to join it");
}

std::string NewToken() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

Registry::Registry(const std::vector<std::unique_ptr<Device>>& devices, const Policy& policy) {
  tenancies_.reserve(devices.size());
  for (const std::unique_ptr<Device>& device : devices) tenancies_.emplace_back(*device, policy);
}

absl::StatusOr<std::string> Registry::NameFor(const v1::JoinRequest& request) {
  // An experiment's workers are reported apart, so their names need not differ from the node's.
  const auto taken = [&](const std::string& name) {
    return !Select([&](const Worker& worker) {
              return worker.name() == name && worker.join.experiment() == request.experiment();
            }).empty();
  };
  std::string name = Trim(request.name());
  if (taken(name)) {
    return Refused("a worker named \"{}\" is running; choose another --name, or stop that one",
                   name);
  }
  for (uint64_t number = names_given_[request.class_()] + 1; name.empty(); ++number) {
    const std::string candidate = fmt::format("{}-{}", Word(request.class_()), number);
    if (!taken(candidate)) name = candidate;
  }
  return name;
}

absl::StatusOr<std::pair<Tenancy*, Claim>> Registry::Place(const v1::JoinRequest& request,
                                                           const std::string& name) {
  std::span<Tenancy> candidates = tenancies_;
  if (!request.request().device().empty()) {
    ASSIGN_OR_RETURN(const size_t position, SelectTenancy(tenancies_, request.request().device()));
    candidates = candidates.subspan(position, 1);
  }
  std::pair<Tenancy*, Claim> best;
  double most_room = -1;
  std::vector<std::string> refusals;
  for (Tenancy& tenancy : candidates) {
    const DeviceInfo info = tenancy.device().info();
    const absl::StatusOr<Claim> claim = tenancy.Consider(request, name);
    if (absl::IsInvalidArgument(claim.status())) return claim.status();
    if (!claim.ok()) {
      refusals.push_back(fmt::format("refused on {}: {}", info.Label(), Message(claim.status())));
    } else if (const double room = Room(info.capacity, tenancy.Claims()); room > most_room) {
      most_room = room;
      best = {&tenancy, *claim};
    }
  }
  if (best.first != nullptr) return best;
  Log("{} was {}", name, gpulane::Join(refusals, "; "));
  return Refused("{}", gpulane::Join(refusals, "\n"));
}

absl::StatusOr<v1::JoinResponse> Registry::Join(const v1::JoinRequest& request) {
  if (request.class_() != v1::REALTIME && request.class_() != v1::BULK) {
    return Invalid("a worker's class must be REALTIME or BULK");
  }
  RETURN_IF_ERROR(CheckName("name", request.name()));
  RETURN_IF_ERROR(CheckName("workload", request.workload()));
  ASSIGN_OR_RETURN(Process supervisor, OpenSupervisor(request.supervisor()));

  const std::scoped_lock lock(mutex_);
  if (!admitting_) return Refused("the coordinator is shutting down; start it again first");
  ReapLocked();
  ASSIGN_OR_RETURN(const std::string name, NameFor(request));
  ASSIGN_OR_RETURN(const auto placement, Place(request, name));
  const auto& [tenancy, claim] = placement;
  if (Trim(request.name()).empty()) {
    names_given_[request.class_()] = WholeText<uint64_t>(Split(name, "-").back()).value_or(0);
  }

  ASSIGN_OR_RETURN(Worker* const added, tenancy->Add({.session = NewToken(),
                                                      .join = request,
                                                      .claim = claim,
                                                      .supervisor = std::move(supervisor)}));
  Worker& worker = *added;
  const DeviceInfo device = tenancy->device().info();
  worker.page = &book_.Open();
  worker.page->experiment = request.experiment();
  v1::WorkerReport& heading = worker.page->heading;
  heading.set_name(name);
  heading.set_class_(request.class_());
  heading.set_device(device.uuid);
  heading.set_workload(request.workload());
  heading.set_state(v1::STARTING);
  const Placed& placed = sessions_[worker.session] = {tenancy, &worker};
  Log("{} joined {}: {}", name, device.Label(), GrantText(worker.orders.grant()));

  v1::JoinResponse response;
  response.set_session(worker.session);
  response.set_name(name);
  response.set_device_uuid(device.uuid);
  response.set_device_name(device.name);
  response.set_device_sms(device.capacity.sms);
  *response.mutable_gate() = worker.gate;
  *response.mutable_orders() = OrdersFor(placed);
  return response;
}

v1::Orders Registry::OrdersFor(const Placed& placed) const {
  v1::Orders orders = placed.tenancy->OrdersFor(*placed.worker);
  orders.set_sync_after_ms(SyncIntervalMs(sessions_.size(), placed.worker->state != v1::RUNNING));
  return orders;
}

absl::StatusOr<v1::Orders> Registry::Sync(const v1::SyncRequest& request) {
  ASSIGN_OR_RETURN(const JobStats stats, FromInterval(request.interval()));
  const std::scoped_lock lock(mutex_);
  const auto found = sessions_.find(request.session());
  if (found == sessions_.end()) return UnknownSession();
  const auto [tenancy, worker] = found->second;
  const int64_t now_ns = NowNs();
  tenancy->Update(*worker, request, now_ns);
  worker->page->heading.set_state(request.state());
  worker->page->heading.set_stalled_seconds(request.stalled_seconds());
  worker->page->heading.set_failure(Printable(request.failure().substr(0, 1024)));
  if (request.interval().sequence() > worker->sequence) {
    worker->sequence = request.interval().sequence();
    // Only realtime figures are spoiled by a lapse.
    worker->page->history.Add(now_ns, stats,
                              worker->claim.realtime ? tenancy->NotInForce(Count::kThoseRunning)
                                                     : std::vector<std::string>());
  }
  return OrdersFor(found->second);
}

absl::StatusOr<v1::Reservation> Registry::SetReservation(const v1::SetReservationRequest& request) {
  RETURN_IF_ERROR(Prefixed("--reserve", ParseShare(request.reserve()).status()));
  const std::scoped_lock lock(mutex_);
  ReapLocked();
  const std::vector<Placed> named = Select(Named(request.name()));
  if (named.empty()) return NoSuchWorker(request.name());
  const auto [tenancy, worker] = named[0];
  RETURN_IF_ERROR(tenancy->SetReservation(*worker, Trim(request.reserve())));
  Log("{} now has {}", worker->name(), GrantText(worker->orders.grant()));
  v1::Reservation reservation;
  reservation.set_name(worker->name());
  reservation.set_sms(worker->claim.reserve_sms);
  reservation.set_kept_free(worker->orders.grant().reserved_sms() > 0);
  reservation.set_cpu_figures(tenancy->device().info().capacity.host());
  return reservation;
}

void Registry::ReapLocked() {
  const int64_t now_ns = NowNs();
  for (Tenancy& tenancy : tenancies_) {
    for (const Worker& worker : tenancy.Reap(now_ns)) {
      sessions_.erase(worker.session);
      v1::WorkerReport& heading = worker.page->heading;
      if (heading.state() != v1::ENDED)
        heading.set_failure("gpuworker ended without a last report");
      heading.set_state(v1::ENDED);
      heading.clear_stalled_seconds();
      if (heading.failure().empty()) {
        Log("{} has ended", worker.name());
      } else {
        Warn("{} failed: {}", worker.name(), heading.failure());
      }
      book_.Close(*worker.page, now_ns);
    }
  }
}

v1::Status Registry::Status() {
  return WithTenancies([](const std::vector<Tenancy>& tenancies) {
    v1::Status status;
    for (const Tenancy& tenancy : tenancies) tenancy.Describe(status);
    return status;
  });
}

absl::StatusOr<v1::Report> Registry::Report(const v1::GetReportRequest& request) {
  const std::scoped_lock lock(mutex_);
  ReapLocked();
  return book_.Read(request, NowNs());
}

std::vector<Registry::Placed> Registry::Select(const Filter& filter) {
  std::vector<Placed> selected;
  for (Tenancy& tenancy : tenancies_) {
    for (Worker& worker : tenancy.workers()) {
      if (filter(worker)) selected.push_back({&tenancy, &worker});
    }
  }
  return selected;
}

std::vector<Registry::Handle> Registry::Find(const Filter& filter) {
  const std::scoped_lock lock(mutex_);
  ReapLocked();
  std::vector<Handle> handles;
  for (const auto& [tenancy, worker] : Select(filter)) {
    handles.push_back({.session = worker->session,
                       .name = worker->name(),
                       .device = &tenancy->device(),
                       .supervisor = worker->supervisor.Duplicate(),
                       .grace_ns = worker->join.grace_ms() * kMillisecond,
                       .command = worker->command()});
    std::vector<Process>& jobs = handles.back().jobs;
    if (worker->job) jobs.push_back(worker->job->Duplicate());
    for (const auto& [pid, member] : worker->family.members()) {
      if (jobs.empty() || jobs[0].pid() != pid) jobs.push_back(member.process.Duplicate());
    }
  }
  return handles;
}

void Registry::ForEach(const Filter& filter, const std::function<void(Worker&)>& change) {
  const std::scoped_lock lock(mutex_);
  for (const Placed& placed : Select(filter)) change(*placed.worker);
}

void Registry::SetAdmitting(bool admitting) {
  const std::scoped_lock lock(mutex_);
  admitting_ = admitting;
}

void Registry::ForgetFigures(const std::string& experiment) {
  const std::scoped_lock lock(mutex_);
  ReapLocked();
  book_.Forget(experiment);
}

}  // namespace gpulane
