#include "server/rpc/rpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/stat.h>

#include "common/file_lock.h"
#include "common/files.h"
#include "server/rpc/services.h"

namespace gpulane {
namespace {

namespace fs = std::filesystem;

class GrpcServer : public RpcServer {
 public:
  GrpcServer(Node& node, const Doorbell& shut_down)
      : coordinator_(node, shut_down), sessions_(node) {}

  ~GrpcServer() override {
    if (server_)
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
  }

  bool Listen(const Address& address) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address.Target(), grpc::InsecureServerCredentials());
    builder.RegisterService(&coordinator_).RegisterService(&sessions_);
    // The socket must never exist with wider permissions, not even for a moment.
    const mode_t usual = umask(0177);
    server_ = builder.BuildAndStart();
    umask(usual);
    if (!server_) return false;
    for (const char* service :
         {v1::Coordinator::service_full_name(), v1::Sessions::service_full_name()}) {
      server_->GetHealthCheckService()->SetServingStatus(service, true);
    }
    return true;
  }

 private:
  CoordinatorService coordinator_;
  SessionService sessions_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const Address& address, Node& node,
                                                            const Doorbell& shut_down) {
  auto server = std::make_unique<GrpcServer>(node, shut_down);
  if (!server->Listen(address)) {
    return Failed("cannot listen at {}; choose another --address", address.ToString());
  }
  return server;
}

absl::StatusOr<UniqueFd> ClaimAddress(const Address& address) {
  std::error_code ignored;
  const fs::path directory = address.socket.parent_path();
  if (directory == RuntimeDirectory() || !fs::exists(directory, ignored)) {
    RETURN_IF_ERROR(MakePrivateDirectory(directory));
  }
  const fs::file_status there = fs::symlink_status(address.socket, ignored);
  if (fs::exists(there) && !fs::is_socket(there)) {
    return Failed("{} exists and is not a socket; choose another --address",
                  address.socket.string());
  }
  absl::StatusOr<UniqueFd> lock = LockFile(address.LockPath());
  // gRPC replaces any socket at its path, even one that another program is serving.
  if (absl::IsResourceExhausted(lock.status()) || (lock.ok() && address.Answers())) {
    return Failed(
        "a coordinator is already at {}; use that one, stop it with `gpuctl shutdown`, or choose "
        "another --address",
        address.ToString());
  }
  return lock;
}

}  // namespace gpulane
