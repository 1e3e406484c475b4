# The job process's side. It links neither gRPC, Protocol Buffers nor Abseil.
gpulane_library(gpulane_runtime
  SOURCES runtime/clock_map.cc runtime/host/host_executor.cc runtime/job_loop.cc
    runtime/placement.cc runtime/schedule.cc)
gpulane_library(gpulane_workloads
  SOURCES workloads/checks.cc workloads/host_workloads.cc workloads/spec.cc
  LINKS gpulane_runtime)

if(GPULANE_HAS_CUDA)
  target_sources(gpulane_runtime PRIVATE runtime/cuda/cuda_executor.cc runtime/cuda/device.cc
    runtime/cuda/driver.cc runtime/cuda/gpu_clock.cc runtime/cuda/pool.cc)
  target_link_libraries(gpulane_runtime PUBLIC gpulane_cuda_headers)
  gpulane_embed_kernels(gpulane_runtime gpulane_clock_kernels runtime/cuda/clock.cu)
  target_sources(gpulane_workloads PRIVATE workloads/cuda/buffers.cc workloads/cuda/cublas.cc
    workloads/cuda/gemm.cc workloads/cuda/with_copies.cc workloads/cuda/workloads.cc)
  gpulane_embed_kernels(gpulane_workloads gpulane_workload_kernels workloads/cuda/kernels.cu)
endif()

gpulane_program(gpulane-job SOURCES job/job_main.cc LINKS gpulane_workloads)
gpulane_program(gpulane-probe SOURCES job/probe_main.cc LINKS gpulane_runtime)

gpulane_library(gpulane_supervisor
  SOURCES supervisor/coordinator_link.cc supervisor/gate_keeper.cc supervisor/job_process.cc
    supervisor/options.cc supervisor/record_folder.cc supervisor/supervisor.cc
  LINKS gpulane_common gpulane_grpc gpulane_workloads)
gpulane_program(gpuworker SOURCES supervisor/main.cc LINKS gpulane_supervisor)
