gpulane_library(gpulane_server
  SOURCES devices/calibration_file.cc devices/choice_file.cc devices/device.cc devices/discovery.cc
    devices/gpu_lock.cc devices/other_gpus.cc
    mechanisms/agent.cc mechanisms/gate/mechanism.cc mechanisms/gate/slots.cc mechanisms/host.cc
    mechanisms/mechanisms.cc mechanisms/memory.cc mechanisms/mps/control.cc mechanisms/mps/daemon.cc
    mechanisms/mps/manager.cc mechanisms/mps/mechanism.cc mechanisms/mps/spare_pipes.cc
    mechanisms/pool.cc mechanisms/slices/manager.cc mechanisms/slices/mechanism.cc
    experiment.cc node.cc policy_switch.cc
    policy/admission.cc policy/choice.cc policy/device_info.cc policy/eviction.cc policy/gating.cc
    policy/ledger.cc policy/measurements.cc policy/partition.cc policy/plan.cc policy/policy.cc policy/pool_layout.cc
    policy/preemption.cc policy/settling.cc policy/steering.cc policy/objective_watch.cc
    policy/timetable.cc
    rpc/access.cc
    store/archive.cc store/database.cc store/event_log.cc store/policy_memory.cc store/pruning.cc
    store/report_store.cc store/report_builder.cc store/schema.cc store/slow_list.cc store/spool.cc
    store/tally.cc
    workers/accounts.cc workers/activity.cc workers/admissions.cc workers/blame.cc
    workers/gpu_shares.cc workers/inspector.cc workers/limits.cc workers/pid_map.cc
    workers/process_table.cc workers/process_tree.cc workers/record_files.cc workers/records.cc
    workers/recovery.cc workers/searches.cc workers/sessions.cc workers/stopper.cc
    workers/trace_taker.cc workers/tracker.cc workers/worker.cc workers/worker_table.cc
    workers/usage.cc workers/workers.cc workers/controls.cc workers/parker.cc workers/placement.cc
    workers/queue.cc workers/yielding.cc workers/yielding_text.cc
  LINKS gpulane_common gpulane_nvml SQLite::SQLite3)

gpulane_program(gpucoordinator
  SOURCES fleet/metrics.cc fleet/metrics_server.cc fleet/service_manager.cc main.cc options.cc
    rpc/handout_socket.cc rpc/listener.cc rpc/rpc_server.cc rpc/services.cc
  LINKS gpulane_server gpulane_grpc gpulane_health_proto gRPC::grpc++_reflection
    prometheus-cpp::pull)

gpulane_compile_whole(gpulane_server gpucoordinator)

# It is loaded into NVIDIA's MPS server, and so needs only the C library.
add_library(gpulane-slices MODULE mechanisms/slices/in_mps_server.cc)
gpulane_watch_channel_groups(gpulane-slices)
target_link_options(gpulane-slices PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/mechanisms/slices/exports.map LINKER:-z,defs,-z,now)
set_target_properties(gpulane-slices PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  NO_SANITIZERS ON INSTALL_RPATH "")
add_dependencies(gpucoordinator gpulane-slices)
