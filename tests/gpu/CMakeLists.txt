# These need a GPU, so scripts/gpu-check runs them and CTest does not.
gpulane_program(gpu_timing_test SOURCES timing_test.cc LINKS gpulane_runtime GTest::gtest_main)
gpulane_embed_kernels(gpu_timing_test gpulane_test_kernels known_times.cu)
gpulane_program(gpu_overhead_benchmark SOURCES overhead_benchmark.cc LINKS gpulane_workloads)

gpulane_program(gpu_node_test SOURCES node_test.cc users_test.cc
  LINKS gpulane_sandbox GTest::gmock_main)

gpulane_library(plain_kernels)
gpulane_runtime_source(plain_kernels plain_kernels.cu)
gpulane_program(gpu_plain_program SOURCES plain_program.cc LINKS plain_kernels)
gpulane_program(gpu_per_thread_program SOURCES plain_program.cc LINKS plain_kernels)
target_compile_definitions(gpu_per_thread_program PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
gpulane_program(gpu_one_block_benchmark)
gpulane_runtime_source(gpu_one_block_benchmark one_block_benchmark.cu)

add_custom_target(gpu_checks DEPENDS programs resident_loop control_loop gpu_node_test gpu_overhead_benchmark
  gpu_per_thread_program gpu_one_block_benchmark gpu_plain_program gpu_timing_test)

if(TARGET CUDA::cupti)
  add_library(count_launches MODULE count_launches.cc)
  target_link_libraries(count_launches PRIVATE gpulane_options CUDA::cupti)
  set_target_properties(count_launches PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_dependencies(gpu_checks count_launches)
endif()
