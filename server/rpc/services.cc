#include "server/rpc/services.h"

#include "common/base/text.h"
#include "server/experiment.h"

namespace gpulane {
namespace {

using Context = grpc::ServerContext;

grpc::Status ToGrpc(const absl::Status& status) {
  // To a client, UNAVAILABLE means that the coordinator is; here it would be about MPS.
  const absl::StatusCode code =
      absl::IsUnavailable(status) ? absl::StatusCode::kFailedPrecondition : status.code();
  // The message travels in a header, and gRPC drops the call if those exceed 8 KiB once escaped.
  return {static_cast<grpc::StatusCode>(code), Message(status).substr(0, 2400)};
}

absl::StatusOr<Caller> Identify(const Context& context) {
  const std::string peer = context.peer();
  if (peer.starts_with("fd:")) {
    if (auto caller = Caller::OfSocket(WholeText<int>(peer.substr(3)).value_or(-1)))
      return *std::move(caller);
  } else if (const auto tls = context.auth_context();
             tls != nullptr && tls->IsPeerAuthenticated()) {
    const std::vector<grpc::string_ref> names = tls->FindPropertyValues("x509_common_name");
    return Caller{.certificate_name =
                      names.empty() ? "" : std::string(names[0].begin(), names[0].end())};
  }
  return Denied("the coordinator cannot tell who is calling");
}

absl::StatusOr<Caller> Admitted(AccessControl& access, const Context& context, Action action) {
  ASSIGN_OR_RETURN(Caller caller, Identify(context));
  RETURN_IF_ERROR(access.Allow(caller, action, NowNs()));
  return caller;
}

// Answers with what `body` makes for the caller, if it may take that action.
template <typename Response, typename Body>
grpc::Status Serve(AccessControl& access, EventLog& events, const Context* context, Action action,
                   Response* response, Body body) {
  const absl::StatusOr<Caller> caller = Admitted(access, *context, action);
  if (!caller.ok()) return ToGrpc(caller.status());
  absl::StatusOr<Response> result = body(*caller);
  events.Flush();  // What a caller has been told must outlast a kill.
  if (!result.ok()) return ToGrpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

}  // namespace

grpc::Status CoordinatorService::GetStatus(Context* context,
                                           const v1::GetStatusRequest* /*request*/,
                                           v1::Status* response) {
  return Serve(access_, node_.store().events(), context, Action::kRead, response,
               [&](const Caller& /*caller*/) { return node_.Status(); });
}

grpc::Status CoordinatorService::GetReport(Context* context, const v1::GetReportRequest* request,
                                           v1::Report* response) {
  return Serve(access_, node_.store().events(), context, Action::kRead, response,
               [&](const Caller& /*caller*/) { return node_.Report(*request); });
}

grpc::Status CoordinatorService::GetEvents(Context* context, const v1::GetEventsRequest* request,
                                           v1::Events* response) {
  return Serve(access_, node_.store().events(), context, Action::kRead, response,
               [&](const Caller& /*caller*/) { return node_.store().ReadEvents(*request); });
}

grpc::Status CoordinatorService::GetTrace(Context* context, const v1::GetTraceRequest* request,
                                          v1::Trace* response) {
  return Serve(access_, node_.store().events(), context, Action::kRead, response,
               [&](const Caller& /*caller*/) {
                 return node_.Trace(*request, [context] { return context->IsCancelled(); });
               });
}

grpc::Status CoordinatorService::GetPolicy(Context* context,
                                           const v1::GetPolicyRequest* /*request*/,
                                           v1::Policies* response) {
  return Serve(access_, node_.store().events(), context, Action::kRead, response,
               [&](const Caller& /*caller*/) {
                 v1::Policies policies;
                 policies.set_policy(node_.policy().name);
                 for (const Policy& policy : Policies()) {
                   v1::Policy& listed = *policies.add_available();
                   listed.set_name(policy.name);
                   listed.set_description(policy.description);
                 }
                 return policies;
               });
}

grpc::Status CoordinatorService::SetPolicy(Context* context, const v1::SetPolicyRequest* request,
                                           v1::PolicyChange* response) {
  return Serve(access_, node_.store().events(), context, Action::kChangeNode, response,
               [&](const Caller& /*caller*/) { return node_.policies().Set(request->policy()); });
}

absl::Status CoordinatorService::CheckMayChange(const Caller& caller, const std::string& worker) {
  return node_.workers().With([&](const WorkerTable& table) {
    const std::vector<Worker*> named = table.Select(Named(worker));
    const std::list<Waiter>& waiters = table.queue().waiters();
    const auto waiter = std::ranges::find(waiters, worker, &Waiter::name);
    if (named.empty() && waiter == waiters.end()) return NoSuchWorker(worker);
    const uid_t uid = named.empty() ? waiter->record.uid() : named[0]->uid;
    if (OnlyThoseOf(caller).value_or(uid) == uid) return absl::OkStatus();
    return Denied("{} is uid {}'s; only that user or the coordinator's owner may change it", worker,
                  uid);
  });
}

std::optional<uid_t> CoordinatorService::OnlyThoseOf(const Caller& caller) const {
  return access_.rules().IsOwner(caller) ? std::nullopt : std::optional(caller.uid);
}

grpc::Status CoordinatorService::SetShare(Context* context, const v1::SetShareRequest* request,
                                          v1::Changed* response) {
  return Serve(access_, node_.store().events(), context, Action::kChangeOwnWorker, response,
               [&](const Caller& caller) -> absl::StatusOr<v1::Changed> {
                 RETURN_IF_ERROR(CheckMayChange(caller, request->name()));
                 return node_.controls().SetShare(*request);
               });
}

grpc::Status CoordinatorService::Pause(Context* context, const v1::PauseRequest* request,
                                       v1::Changed* response) {
  return Serve(access_, node_.store().events(), context, Action::kChangeOwnWorker, response,
               [&](const Caller& caller) -> absl::StatusOr<v1::Changed> {
                 if (!request->all_bulk()) RETURN_IF_ERROR(CheckMayChange(caller, request->name()));
                 if (request->free_memory()) node_.CheckDevices();
                 return node_.controls().Pause(*request, OnlyThoseOf(caller));
               });
}

grpc::Status CoordinatorService::Resume(Context* context, const v1::ResumeRequest* request,
                                        v1::Changed* response) {
  return Serve(access_, node_.store().events(), context, Action::kChangeOwnWorker, response,
               [&](const Caller& caller) -> absl::StatusOr<v1::Changed> {
                 if (!request->all_bulk()) RETURN_IF_ERROR(CheckMayChange(caller, request->name()));
                 node_.CheckDevices();
                 return node_.controls().Resume(*request, OnlyThoseOf(caller));
               });
}

grpc::Status CoordinatorService::SetReservation(Context* context,
                                                const v1::SetReservationRequest* request,
                                                v1::Reservation* response) {
  return Serve(access_, node_.store().events(), context, Action::kChangeOwnWorker, response,
               [&](const Caller& caller) -> absl::StatusOr<v1::Reservation> {
                 RETURN_IF_ERROR(CheckMayChange(caller, request->name()));
                 return node_.controls().SetReservation(*request);
               });
}

grpc::Status CoordinatorService::StopWorker(Context* context, const v1::StopWorkerRequest* request,
                                            v1::Stopped* response) {
  // Force puts other users' workers at risk.
  const Action action = request->force() ? Action::kChangeNode : Action::kChangeOwnWorker;
  return Serve(access_, node_.store().events(), context, action, response,
               [&](const Caller& caller) -> absl::StatusOr<v1::Stopped> {
                 RETURN_IF_ERROR(CheckMayChange(caller, request->name()));
                 const bool owner = access_.rules().IsOwner(caller);
                 const auto chosen = [&, named = Named(request->name())](const Worker& worker) {
                   return named(worker) && (owner || worker.uid == caller.uid);
                 };
                 v1::Stopped waiting = node_.stopper().StopWaiting([&](const Waiter& waiter) {
                   return waiter.name() == request->name() &&
                          (owner || waiter.record.uid() == caller.uid);
                 });
                 if (!waiting.workers().empty()) return waiting;
                 return node_.stopper().Stop(chosen, request->force());
               });
}

grpc::Status CoordinatorService::Shutdown(Context* context, const v1::ShutdownRequest* /*request*/,
                                          v1::Stopped* response) {
  grpc::Status status = Serve(access_, node_.store().events(), context, Action::kChangeNode,
                              response, [&](const Caller& /*caller*/) { return node_.Shutdown(); });
  if (status.ok()) shut_down_.Ring();
  return status;
}

grpc::Status CoordinatorService::Experiment(
    Context* context, grpc::ServerReaderWriter<v1::ExperimentState, v1::ExperimentStep>* stream) {
  if (const auto caller = Admitted(access_, *context, Action::kChangeNode); !caller.ok())
    return ToGrpc(caller.status());
  HeldExperiment experiment(node_);
  v1::ExperimentStep step;
  stream->Read(&step);
  absl::Status status = experiment.Take(step);
  while (status.ok() && stream->Write(experiment.State()) && stream->Read(&step))
    status = experiment.Take(step);
  return ToGrpc(status);
}

grpc::Status SessionService::Join(Context* context, const v1::JoinRequest* request,
                                  v1::JoinResponse* response) {
  grpc::Status status = Serve(
      access_, node_.store().events(), context, request->queued() ? Action::kSync : Action::kJoin,
      response, [&](const Caller& caller) -> absl::StatusOr<v1::JoinResponse> {
        RETURN_IF_ERROR(access_.rules().CheckMayRun(caller, request->class_() == v1::REALTIME));
        if (!request->has_resume()) node_.AwaitLedger();
        node_.AwaitPipes();
        // Memory is judged by what is free now. For one in the queue, the usual checks will do.
        const v1::Request& asked = request->request();
        if ((request->class_() == v1::REALTIME || asked.wait_for_room()) && !request->queued() &&
            !(asked.memory() + asked.reserve_memory()).empty())
          node_.CheckDevices();
        return node_.sessions().Join(*request, {caller.pid, caller.uid});
      });
  if (status.error_code() == grpc::StatusCode::PERMISSION_DENIED) {
    node_.store().events().Note(v1::Event::REFUSED, "", "",
                                "a worker was refused: " + status.error_message());
    node_.store().events().Flush();
  }
  return status;
}

grpc::Status SessionService::Sync(Context* context, const v1::SyncRequest* request,
                                  v1::Orders* response) {
  return Serve(access_, node_.store().events(), context, Action::kSync, response,
               [&](const Caller& caller) {
                 return node_.sessions().Sync(*request, {caller.pid, caller.uid});
               });
}

grpc::Status SessionService::EvictJob(Context* context, const v1::EvictJobRequest* request,
                                      v1::EvictJobResponse* response) {
  return Serve(access_, node_.store().events(), context, Action::kJoin, response,
               [&](const Caller& caller) -> absl::StatusOr<v1::EvictJobResponse> {
                 ASSIGN_OR_RETURN(
                     const std::vector<pid_t> pids,
                     node_.sessions().PidsToDisarm(*request, {caller.pid, caller.uid}));
                 RETURN_IF_ERROR(pids.empty() ? node_.stopper().Evict(request->session())
                                              : node_.stopper().Disarm(request->session(), pids));
                 return v1::EvictJobResponse();
               });
}

}  // namespace gpulane
