// The client side of a gRPC call. Include it sparingly: gRPC's headers are slow to compile.
#pragma once

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>

#include <chrono>
#include <memory>

#include "common/base/status.h"
#include "common/wire/address.h"

namespace gpulane {

inline std::shared_ptr<grpc::Channel> OpenChannel(const Address& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetMaxReceiveMessageSize(64 << 20);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  const TlsFiles& tls = address.tls;
  return grpc::CreateCustomChannel(
      address.Target(),
      address.tcp() ? grpc::SslCredentials({tls.authority, tls.key, tls.certificate})
                    : grpc::InsecureChannelCredentials(),
      arguments);
}

// The coordinator's own errors pass through; those of the transport are put in a user's words.
inline absl::Status FromGrpc(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::StatusCode::UNAVAILABLE:
    case grpc::StatusCode::CANCELLED:
      return Unreachable("the coordinator has gone away; see its log, and start it again");
    case grpc::StatusCode::DEADLINE_EXCEEDED:
      return Unreachable("the coordinator does not answer; check that it has not been suspended");
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
}

template <typename Stub, typename Request, typename Response>
absl::StatusOr<Response> Call(Stub& stub,
                              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Response*),
                              const Request& request, int64_t timeout_ns) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::nanoseconds(timeout_ns));
  Response response;
  RETURN_IF_ERROR(FromGrpc((stub.*method)(&context, request, &response)));
  return response;
}

}  // namespace gpulane
