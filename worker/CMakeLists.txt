# What runs in every process that uses the device. Neither this nor the next two link gRPC, Protocol
# Buffers or Abseil.
gpulane_library(gpulane_agent
  SOURCES agent/clock/clock_map.cc agent/mechanisms/gate/hold.cc
    agent/mechanisms/gate/launch_pacer.cc agent/membership.cc
  LINKS gpulane_channel_groups gpulane_gate_link)
gpulane_library(gpulane_runtime
  SOURCES runtime/host/host_executor.cc runtime/job_loop.cc runtime/placement.cc runtime/schedule.cc
  LINKS gpulane_agent)
gpulane_library(gpulane_workloads
  SOURCES workloads/checks.cc workloads/host_workloads.cc workloads/problems.cc workloads/spec.cc
  LINKS gpulane_runtime)

if(GPULANE_HAS_CUDA)
  gpulane_add_as_one(gpulane_agent driver agent/clock/gpu_clock.cc agent/mechanisms/pool.cc
    driver/device.cc driver/driver.cc)
  gpulane_add_as_one(gpulane_agent guest agent/agent.cc agent/contexts.cc agent/marked_jobs.cc
    agent/mechanisms/mps/anchor.cc agent/mechanisms/mps/opening.cc agent/mechanisms/pause.cc
    agent/mechanisms/slices/linger.cc library/calls.cc)
  target_link_libraries(gpulane_agent PUBLIC gpulane_cuda_headers)
  gpulane_embed_kernels(gpulane_agent gpulane_clock_kernels agent/clock/clock.cu)
  gpulane_embed_kernels(gpulane_agent gpulane_anchor_kernel agent/mechanisms/sleep_kernel.cu)
  gpulane_add_as_one(gpulane_runtime cuda runtime/cuda/cuda_executor.cc
    runtime/cuda/resident_executor.cc runtime/cuda/stream_thread.cc runtime/cuda/team_executor.cc)
  gpulane_add_as_one(gpulane_workloads cuda workloads/cuda/buffers.cc workloads/cuda/cublas.cc
    workloads/cuda/gemm.cc workloads/cuda/math_library.cc workloads/cuda/phase.cc
    workloads/cuda/pipeline.cc workloads/cuda/solve.cc workloads/cuda/with_copies.cc
    workloads/cuda/workloads.cc)
  gpulane_embed_kernels(gpulane_workloads gpulane_workload_kernels workloads/cuda/kernels.cu)
  gpulane_embed_kernels(gpulane_workloads gpulane_solver_kernels workloads/cuda/solver_kernels.cu)

  gpulane_program(gpulane-calibrate
    SOURCES calibrate/launches.cc calibrate/main.cc calibrate/memory.cc LINKS gpulane_workloads)
  gpulane_compile_whole(gpulane-calibrate)
  gpulane_embed_kernels(gpulane-calibrate gpulane_calibration_kernels calibrate/kernels.cu)
  gpulane_nested_program(gpulane-device-launch calibrate/device_launch.cu)

  gpulane_guest_library(gpulane library/exports.map SOURCES library/exports.cc)
  set_target_properties(gpulane PROPERTIES SOVERSION 1)
  target_include_directories(gpulane INTERFACE
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

  # These four define names of the C library and the driver, and so are compiled apart.
  gpulane_guest_library(gpulane-preload preload/exports.map
    SOURCES preload/driver_environment.cc preload/exits.cc preload/routes.cc preload/symbols.cc
    LINKS gpulane_nvml)
  gpulane_add_as_one(gpulane-preload hooks agent/mechanisms/collectives.cc
    agent/mechanisms/memory/guard.cc agent/mechanisms/memory/ledger.cc preload/batch_hooks.cc
    preload/bursts.cc preload/context_hooks.cc preload/copy_hooks.cc preload/graph_facts.cc
    preload/graph_hooks.cc preload/hooks.cc preload/launch_hooks.cc preload/memory_hooks.cc
    preload/primary.cc preload/stream_hooks.cc preload/stream_order.cc preload/traffic.cc
    preload/unknown_functions.cc)
  target_link_options(gpulane-preload PRIVATE LINKER:--wrap=dlsym,--exclude-libs=ALL)
  # Nothing replaces its own functions, so a launch's may be inlined and called directly.
  target_compile_options(gpulane-preload PRIVATE -fno-semantic-interposition -fno-plt)

  # The Python package finds the library from there.
  foreach(file __init__.py _library.py _requests.py py.typed)
    configure_file(python/gpulane/${file} ${PROJECT_BINARY_DIR}/lib/python/gpulane/${file} COPYONLY)
  endforeach()
endif()

gpulane_program(gpulane-job SOURCES job/job_main.cc LINKS gpulane_workloads)
gpulane_program(gpulane-probe SOURCES job/probe_main.cc LINKS gpulane_runtime)
gpulane_program(gpulane-park SOURCES job/park_main.cc LINKS gpulane_nvml)
if(GPULANE_HAS_CUDA)
  target_sources(gpulane-probe PRIVATE job/slice_probe.cc)
  gpulane_embed_kernels(gpulane-probe gpulane_probe_kernels calibrate/kernels.cu)
  foreach(target gpulane-job gpulane-probe gpulane-preload)
    gpulane_watch_channel_groups(${target})
  endforeach()
endif()

gpulane_library(gpulane_supervisor
  SOURCES supervisor/built_in_job.cc supervisor/channel_end.cc supervisor/command/command.cc
    supervisor/command/command_process.cc supervisor/command/reaper.cc
    supervisor/command/signal_relay.cc supervisor/command/terminal.cc supervisor/options.cc
    supervisor/requests/exposition.cc supervisor/requests/histogram_follower.cc
    supervisor/requests/request_meter.cc supervisor/requests/scraper.cc
    supervisor/session/activity_log.cc supervisor/session/coordinator_link.cc
    supervisor/session/last_figures.cc supervisor/session/outbox.cc
    supervisor/session/record_aggregator.cc supervisor/session/wait_estimator.cc
    supervisor/gpu_ends.cc supervisor/room_wait.cc supervisor/shared_memory.cc supervisor/slurm.cc supervisor/start_check.cc
    supervisor/supervisor.cc supervisor/visible_gpus.cc supervisor/workload_options.cc
  LINKS gpulane_common gpulane_grpc gpulane_nvml gpulane_workloads CURL::libcurl re2::re2)
gpulane_compile_whole(gpulane_supervisor)
gpulane_program(gpuworker SOURCES supervisor/main.cc LINKS gpulane_supervisor)
if(GPULANE_HAS_CUDA)
  add_dependencies(gpuworker gpulane gpulane-preload)
endif()
