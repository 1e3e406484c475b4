#include "server/workers/controls.h"

#include "common/base/text.h"
#include "common/reports/grant_text.h"
#include "server/workers/parker.h"

namespace gpulane {
namespace {

// Those that a pause or its end is for.
struct Audience {
  std::string name;
  bool all_bulk = false;
  std::optional<uid_t> user;

  bool Has(const v1::JoinRequest& join, uid_t uid) const {
    return join.experiment().empty() && user.value_or(uid) == uid &&
           (all_bulk ? join.class_() == v1::BULK : join.name() == name);
  }
  std::vector<Worker*> In(const WorkerTable& table) const {
    return table.Select([&](const Worker& worker) { return Has(worker.join, worker.uid); });
  }
};

void Add(const std::string& name, const absl::StatusOr<std::string>& outcome,
         v1::Changed& changed) {
  v1::Changed::Worker& entry = *changed.add_workers();
  entry.set_name(name);
  entry.set_outcome(outcome.ok() ? *outcome : Message(outcome.status()));
  entry.set_failed(!outcome.ok());
}

void Note(const v1::Changed& changed, v1::Event::Kind kind, EventLog& events) {
  for (const v1::Changed::Worker& worker : changed.workers()) {
    if (!worker.failed()) events.Note(kind, "", worker.name(), worker.outcome());
  }
}

// A failure of the one worker that was named is the call's.
absl::StatusOr<v1::Changed> Conclude(const Audience& audience, const v1::Changed& changed,
                                     EventLog& events) {
  Note(changed, v1::Event::YIELDED, events);
  if (audience.all_bulk) return changed;
  if (changed.workers().empty()) return NoSuchWorker(audience.name);
  if (changed.workers(0).failed()) return Failed("{}", changed.workers(0).outcome());
  return changed;
}

absl::Status CheckCanBeHeld(const Worker& worker, const WorkerTable& table) {
  if (worker.realtime()) return Failed("it is realtime, and only bulk yields");
  const Capacity& capacity = table.gpus()[worker.share().device].info.capacity;
  if (worker.share().claim.can_be_held(capacity)) return absl::OkStatus();
  return capacity.host()
             ? Failed("on the host device, only a program that marks its jobs can be held up")
             : Failed(
                   "it has --no-preload, so nothing can hold its launches; start it without that");
}

absl::StatusOr<std::string> PauseOne(Worker& worker, const v1::PauseRequest& request,
                                     int64_t until_ns, const absl::Status& host_room,
                                     WorkerTable& table) {
  const std::string cannot =
      fmt::format("{} cannot be {}", worker.name(), request.free_memory() ? "parked" : "paused");
  RETURN_IF_ERROR(Prefixed(cannot, CheckCanBeHeld(worker, table)));
  if (worker.stopping()) return Failed("{}: it is stopping", cannot);
  if (worker.sent_off()) {
    worker.yielding.set_paused_until_ns(until_ns);
    return worker.name() + " has been stopped to make room, and does not start again while paused";
  }
  if (request.free_memory() && !worker.parked()) {
    for (const GpuShare& share : worker.shares)
      RETURN_IF_ERROR(
          Prefixed(cannot, CheckParkable(table.gpus()[share.device].info.capacity, share.claim)));
    RETURN_IF_ERROR(Prefixed(cannot, host_room));
    worker.yielding.clear_problem();
    worker.move.failed_ns = 0;
  }
  worker.yielding.set_paused_until_ns(until_ns);
  if (request.free_memory()) worker.yielding.set_free_memory(true);
  ApplyYielding(worker, table, NowNs());
  std::string outcome =
      fmt::format("{} is paused{}{}", worker.name(),
                  request.duration().empty() ? "" : " for " + Trim(request.duration()),
                  worker.yielding.free_memory() ? ", with its GPU memory on the host" : "");
  if (std::ranges::none_of(worker.shares,
                           [](const GpuShare& one) { return one.claim.collectives; }))
    return outcome;
  return outcome +
         ". Its NCCL ranks here stop between two collectives, but one that waits elsewhere fails "
         "after its process group's timeout, by default 10 minutes in PyTorch; resume it before "
         "that";
}

void PauseWaiters(const Audience& audience, int64_t until_ns, Queue& queue, v1::Changed& changed) {
  for (Waiter& waiter : queue.waiters()) {
    if (!audience.Has(waiter.record.join(), waiter.record.uid())) continue;
    if (until_ns == 0 && audience.all_bulk && !waiter.paused(NowNs())) continue;
    waiter.record.mutable_yielding()->set_paused_until_ns(until_ns);
    waiter.unsaved = true;
    Add(waiter.name(),
        waiter.name() + (until_ns == 0 ? " starts when there is room"
                                       : " stays in the queue while it is paused"),
        changed);
  }
}

// Changes the claims, and says what comes of it.
absl::StatusOr<std::string> SetLimit(Worker& worker, const std::string& limit, WorkerTable& table) {
  v1::Request request = worker.join.request();
  *(worker.command() ? request.mutable_later_limit() : request.mutable_limit()) = limit;
  std::vector<Claim> claims;
  for (const GpuShare& share : worker.shares) {
    ASSIGN_OR_RETURN(claims.emplace_back(), MakeClaim(table.gpus()[share.device].info.capacity,
                                                      worker.name(), /*realtime=*/false, request));
  }
  const v1::Grant& grant = worker.share().orders.grant();
  const bool host = !grant.cpus().empty();
  const bool beyond =
      worker.command() && claims[0].latest_limit > grant.sms() && (grant.mps() || host);
  if (beyond && grant.time_permille() == 0) {
    return Failed(
        "{} has {} for life, so a higher limit has no effect; start it again with a higher --limit",
        worker.name(), SmsText(grant.sms(), host));
  }
  *worker.join.mutable_request() = request;
  for (GpuShare& share : worker.shares) {
    share.claim.limit_sms = claims[share.part].limit_sms;
    share.claim.latest_limit = claims[share.part].latest_limit;
    table.gpus()[share.device].Replan();
  }
  return fmt::format("runs on {}{} {}", SmsText(grant.sms(), host),
                     beyond ? ", which it has for life," : "",
                     grant.time_permille() == 0 ? "all the time" : "for " + TimeShareText(grant));
}

std::string SetWeight(Worker& worker, uint32_t weight, WorkerTable& table) {
  const auto weighted = [&] { return worker.share().orders.grant().weight() > 0; };
  const bool was_weighted = weighted();
  worker.join.mutable_request()->set_weight(weight);
  for (GpuShare& share : worker.shares) {
    share.claim.weight = weight;
    table.gpus()[share.device].Replan();
  }
  return fmt::format("has a weight of {}{}", weight,
                     was_weighted || weighted() ? ""
                                                : ", which changes nothing until it shares SMs "
                                                  "with another bulk worker that can take turns");
}

}  // namespace

absl::StatusOr<v1::Changed> Controls::Pause(const v1::PauseRequest& request,
                                            std::optional<uid_t> user) {
  const Audience audience{request.name(), request.all_bulk(), user};
  int64_t until_ns = INT64_MAX;
  if (!request.duration().empty()) {
    const absl::StatusOr<int64_t> ns = ParsePositiveTimeNs(request.duration());
    if (!ns.ok()) return Prefixed("--for", ns.status());
    until_ns = NowNs() + std::min(*ns, INT64_MAX / 2);
  }
  std::map<std::string, std::pair<std::vector<pid_t>, uint64_t>> needs;
  workers_.With([&](const WorkerTable& table) {
    for (const Worker* worker : audience.In(table)) {
      auto& [pids, bytes] = needs[worker->session] = {worker->processes.Pids(), 0};
      for (const GpuShare& share : worker->shares)
        bytes += table.gpus()[share.device].UsedMemory(share);
    }
  });
  std::map<std::string, absl::Status> host_rooms;
  for (const auto& [session, need] : needs) {
    if (request.free_memory()) host_rooms[session] = CheckHostRoom(need.first, need.second);
  }
  return workers_.With([&](WorkerTable& table) {
    v1::Changed changed;
    for (Worker* worker : audience.In(table))
      Add(worker->name(), PauseOne(*worker, request, until_ns, host_rooms[worker->session], table),
          changed);
    PauseWaiters(audience, until_ns, table.queue(), changed);
    return Conclude(audience, changed, workers_.store().events());
  });
}

absl::StatusOr<v1::Changed> Controls::Resume(const v1::ResumeRequest& request,
                                             std::optional<uid_t> user) {
  const Audience audience{request.name(), request.all_bulk(), user};
  return workers_.With([&](WorkerTable& table) {
    v1::Changed changed;
    for (Worker* worker : audience.In(table)) {
      const bool held =
          worker->yielding.paused_until_ns() != 0 || worker->parked() || worker->evicted();
      if (held || !audience.all_bulk)
        Add(worker->name(), worker->name() + (held ? " is resumed" : " was not paused"), changed);
      worker->yielding.clear_paused_until_ns();
      worker->yielding.clear_free_memory();
      if (worker->yielding.memory() == v1::Yielding::OFF_GPU || !worker->parked())
        worker->yielding.clear_problem();
      worker->move.retries = {};
    }
    PauseWaiters(audience, 0, table.queue(), changed);
    TendYielding(table, NowNs());
    return Conclude(audience, changed, workers_.store().events());
  });
}

absl::StatusOr<v1::Changed> Controls::SetShare(const v1::SetShareRequest& request) {
  if (request.weight() > kMostWeight) return Invalid("--weight must be from 1 to {}", kMostWeight);
  if (request.limit().size() > 64) return Invalid("--limit must be a share, such as 20%");
  if (request.limit().empty() && request.weight() == 0)
    return Invalid("give a --limit or a --weight");
  return workers_.With([&](WorkerTable& table) -> absl::StatusOr<v1::Changed> {
    const std::vector<Worker*> named = table.Select(Named(request.name()));
    if (std::ranges::count(table.queue().waiters(), request.name(), &Waiter::name) > 0)
      return Failed("{} is in the queue; set that once it runs", request.name());
    if (named.empty()) return NoSuchWorker(request.name());
    Worker& worker = *named[0];
    RETURN_IF_ERROR(
        Prefixed("that can have no effect on " + worker.name(), CheckCanBeHeld(worker, table)));
    if (request.weight() > 0 && worker.share().claim.copies())
      return Failed("a weight can have no effect on {}, which only copies; use --limit",
                    worker.name());
    std::vector<std::string> parts;
    if (!request.limit().empty()) {
      ASSIGN_OR_RETURN(parts.emplace_back(), SetLimit(worker, Trim(request.limit()), table));
    }
    if (request.weight() > 0) parts.push_back(SetWeight(worker, request.weight(), table));
    table.AlignTurns();
    v1::Changed changed;
    Add(worker.name(), fmt::format("{} now {}", worker.name(), Join(parts, ", and ")), changed);
    Note(changed, v1::Event::POLICY, workers_.store().events());
    return changed;
  });
}

absl::StatusOr<v1::Reservation> Controls::SetReservation(const v1::SetReservationRequest& request) {
  RETURN_IF_ERROR(Prefixed("--reserve", ParseShare(request.reserve()).status()));
  return workers_.With([&](WorkerTable& table) -> absl::StatusOr<v1::Reservation> {
    const std::vector<Worker*> named = table.Select(Named(request.name()));
    if (named.empty()) return NoSuchWorker(request.name());
    if (named[0]->shares.size() > 1)
      return Failed(
          "that would have no effect: {} has several GPUs, and so runs outside MPS, where no SMs "
          "can be kept free",
          request.name());
    GpuShare& share = named[0]->share();
    GpuShares& gpu = table.gpus()[share.device];
    RETURN_IF_ERROR(gpu.SetReservation(share, Trim(request.reserve())));
    workers_.store().events().Note(
        v1::Event::POLICY, gpu.info.uuid, request.name(),
        fmt::format("{} now reserves {}, and has {}", request.name(), Trim(request.reserve()),
                    GrantText(share.orders.grant())));
    v1::Reservation reservation;
    reservation.set_name(request.name());
    reservation.set_sms(share.claim.reserve_sms);
    reservation.set_kept_free(share.orders.grant().reserved_sms() > 0);
    reservation.set_cpu_figures(gpu.info.capacity.host());
    return reservation;
  });
}

}  // namespace gpulane
