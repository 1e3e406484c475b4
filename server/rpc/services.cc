#include "server/rpc/services.h"

#include "server/registry/stopper.h"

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

template <typename Response>
grpc::Status Answer(absl::StatusOr<Response> result, Response* response) {
  if (!result.ok()) return ToGrpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

}  // namespace

grpc::Status CoordinatorService::GetStatus(Context* /*context*/,
                                           const v1::GetStatusRequest* /*request*/,
                                           v1::Status* response) {
  *response = node_.Status();
  return grpc::Status::OK;
}

grpc::Status CoordinatorService::GetReport(Context* /*context*/,
                                           const v1::GetReportRequest* request,
                                           v1::Report* response) {
  return Answer(node_.Report(*request), response);
}

grpc::Status CoordinatorService::GetPolicy(Context* /*context*/,
                                           const v1::GetPolicyRequest* /*request*/,
                                           v1::Policies* response) {
  response->set_policy(node_.policy().name);
  for (const Policy& policy : Policies()) {
    v1::Policy& listed = *response->add_available();
    listed.set_name(policy.name);
    listed.set_description(policy.description);
  }
  return grpc::Status::OK;
}

grpc::Status CoordinatorService::SetPolicy(Context* /*context*/,
                                           const v1::SetPolicyRequest* request,
                                           v1::PolicyChange* response) {
  return Answer(node_.SetPolicy(request->policy()), response);
}

grpc::Status CoordinatorService::SetReservation(Context* /*context*/,
                                                const v1::SetReservationRequest* request,
                                                v1::Reservation* response) {
  return Answer(node_.registry().SetReservation(*request), response);
}

grpc::Status CoordinatorService::StopWorker(Context* /*context*/,
                                            const v1::StopWorkerRequest* request,
                                            v1::Stopped* response) {
  const absl::StatusOr<v1::Stopped> stopped = StopWorkers(node_.registry(), Named(request->name()));
  if (stopped.ok() && stopped->workers().empty()) return ToGrpc(NoSuchWorker(request->name()));
  return Answer(stopped, response);
}

grpc::Status CoordinatorService::Shutdown(Context* /*context*/,
                                          const v1::ShutdownRequest* /*request*/,
                                          v1::Stopped* response) {
  grpc::Status status = Answer(node_.Shutdown(), response);
  if (status.ok()) shut_down_.Ring();
  return status;
}

grpc::Status CoordinatorService::Experiment(
    Context* /*context*/,
    grpc::ServerReaderWriter<v1::ExperimentState, v1::ExperimentStep>* stream) {
  v1::ExperimentStep step;
  if (!stream->Read(&step) || !step.has_begin()) {
    return ToGrpc(Invalid("an experiment's first step must be `begin`"));
  }
  v1::ExperimentState state;
  state.set_token(NewToken());
  const absl::StatusOr<size_t> device = node_.BeginExperiment(step.begin(), state.token());
  if (!device.ok()) return ToGrpc(device.status());

  absl::Status status;
  while (status.ok()) {
    *state.mutable_device() = node_.registry().Status().devices(static_cast<int>(*device));
    if (!stream->Write(state) || !stream->Read(&step)) break;
    if (step.has_policy()) {
      status = node_.SetExperimentPolicy(*device, step.policy());
    } else if (step.has_reset_figures()) {
      node_.registry().ForgetFigures(state.token());
    } else {
      status = Invalid("after the first step, each must be `policy` or `reset_figures`");
    }
  }
  node_.EndExperiment(*device, state.token());
  return ToGrpc(status);
}

grpc::Status SessionService::Join(Context* /*context*/, const v1::JoinRequest* request,
                                  v1::JoinResponse* response) {
  // A memory reservation is judged by what is free now.
  if (request->class_() == v1::REALTIME && !request->request().memory().empty())
    node_.CheckDevices();
  return Answer(registry_.Join(*request), response);
}

grpc::Status SessionService::Sync(Context* /*context*/, const v1::SyncRequest* request,
                                  v1::Orders* response) {
  return Answer(registry_.Sync(*request), response);
}

grpc::Status SessionService::EvictJob(Context* /*context*/, const v1::EvictJobRequest* request,
                                      v1::EvictJobResponse* /*response*/) {
  if (registry_.Find(InSession(request->session())).empty()) return ToGrpc(UnknownSession());
  const std::vector<pid_t> pids(request->disarm_pids().begin(), request->disarm_pids().end());
  return ToGrpc(pids.empty() ? gpulane::EvictJob(registry_, request->session())
                             : Disarm(registry_, request->session(), pids));
}

}  // namespace gpulane
