# These need a GPU, so scripts/gpu-check runs them and CTest does not.
gpulane_program(gpu_timing_test SOURCES timing_test.cc LINKS gpulane_runtime GTest::gtest_main)
gpulane_embed_kernels(gpu_timing_test gpulane_test_kernels known_times.cu)
gpulane_program(gpu_overhead_benchmark SOURCES overhead_benchmark.cc LINKS gpulane_workloads)

gpulane_program(gpu_node_test SOURCES node_test.cc LINKS gpulane_sandbox GTest::gmock_main)

add_custom_target(gpu_checks DEPENDS programs gpu_node_test gpu_timing_test gpu_overhead_benchmark)
