gpulane_library(gpulane_server
  SOURCES devices/device.cc devices/device_info.cc devices/discovery.cc devices/gate_slots.cc
    devices/nvml.cc policy/gating.cc mps/control.cc mps/daemon.cc node.cc policy/ledger.cc policy/plan.cc policy/policy.cc
    registry/history.cc registry/in_force.cc registry/registry.cc registry/report_book.cc
    registry/stopper.cc registry/tenancy.cc
  LINKS gpulane_common ${CMAKE_DL_LIBS})

gpulane_program(gpucoordinator SOURCES main.cc rpc/rpc_server.cc rpc/services.cc
  LINKS gpulane_server gpulane_grpc gpulane_health_proto gRPC::grpc++_reflection)
