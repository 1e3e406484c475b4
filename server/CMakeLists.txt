gpulane_library(gpulane_server
  SOURCES devices/device.cc devices/device_info.cc devices/discovery.cc devices/gate_slots.cc
    mps/control.cc mps/daemon.cc node.cc policy/gating.cc policy/ledger.cc policy/partition.cc
    policy/plan.cc policy/policy.cc registry/enforcement.cc registry/family.cc registry/history.cc
    registry/in_force.cc registry/registry.cc registry/report_book.cc registry/stopper.cc
    registry/tenancy.cc
  LINKS gpulane_common gpulane_nvml)

gpulane_program(gpucoordinator SOURCES main.cc rpc/rpc_server.cc rpc/services.cc
  LINKS gpulane_server gpulane_grpc gpulane_health_proto gRPC::grpc++_reflection)
