find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

add_subdirectory(fakes)
add_subdirectory(fuzz)

gpulane_library(gpulane_sandbox SOURCES support/sandbox.cc LINKS gpulane_common GTest::gmock)
target_compile_definitions(gpulane_sandbox PUBLIC
  FAKES_DIRECTORY="${CMAKE_CURRENT_BINARY_DIR}/fakes" TESTS_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}")

function(gpulane_tests name)
  gpulane_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE gpulane_sandbox GTest::gmock_main)
  # Tests spend their time running, so compile them quickly.
  target_compile_options(${name} PRIVATE -O0)
  add_dependencies(${name} programs fakes)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST
    PROPERTIES TIMEOUT 240 ENVIRONMENT RC_PARAMS=seed=20261225)
endfunction()

gpulane_tests(unit_tests
  SOURCES client/calibrate_test.cc client/helper_test.cc client/host_checks_test.cc
    client/render_test.cc client/scenario_test.cc client/search_test.cc client/unknowns_test.cc
    client/verdict_test.cc
    common/histogram_test.cc common/table_test.cc common/units_test.cc server/access_test.cc
    server/archive_test.cc server/commands_test.cc server/mps_test.cc server/policy_test.cc
    server/protection_test.cc server/device_names_test.cc server/report_store_test.cc
    server/pool_layout_test.cc server/preemption_test.cc server/steering_test.cc server/tally_test.cc
    server/objectives_steering_test.cc server/workers_test.cc worker/exposition_test.cc
    worker/clock_map_test.cc worker/agent_test.cc worker/outbox_test.cc worker/records_test.cc
    worker/resident_test.cc worker/schedule_test.cc worker/wait_estimator_test.cc
    worker/rhythm_test.cc worker/workloads_test.cc common/host_memory_test.cc server/queue_test.cc
    server/timetable_test.cc
    server/yielding_test.cc
  LINKS gpulane_client gpulane_server gpulane_supervisor gpulane_workloads rapidcheck)

# The gate is header-only and free of gRPC, inside which TSan reports races that are not there.
gpulane_program(gate_tests SOURCES worker/gate_test.cc LINKS GTest::gtest_main)
set_target_properties(gate_tests PROPERTIES NO_SANITIZERS ON)
target_compile_options(gate_tests PRIVATE -fsanitize=thread -g)
target_link_options(gate_tests PRIVATE -fsanitize=thread)
# TSan cannot start under the wide address randomisation of newer kernels.
execute_process(COMMAND setarch -R true RESULT_VARIABLE no_setarch OUTPUT_QUIET ERROR_QUIET)
if(no_setarch)
  add_test(NAME GateUnderTsan COMMAND gate_tests)
else()
  add_test(NAME GateUnderTsan COMMAND setarch -R $<TARGET_FILE:gate_tests>)
endif()

gpulane_tests(e2e_tests
  SOURCES e2e/access_test.cc e2e/command_test.cc e2e/config_test.cc e2e/evaluate_test.cc
    e2e/gate_test.cc e2e/history_test.cc e2e/host_test.cc e2e/rpc_test.cc e2e/usage_test.cc
    e2e/as_nice_test.cc e2e/full_disk_test.cc e2e/shared_memory_test.cc
  LINKS gpulane_client gpulane_server gpulane_health_proto)

if(GPULANE_HAS_CUDA)
  target_sources(e2e_tests PRIVATE e2e/chaos_test.cc e2e/command_grants_test.cc
    e2e/command_stop_test.cc e2e/doctor_test.cc e2e/fleet_test.cc e2e/grants_test.cc
    e2e/insight_test.cc e2e/launch_test.cc e2e/library_test.cc
    e2e/mps_faults_test.cc e2e/mps_lifetime_test.cc e2e/preload_test.cc e2e/protect_test.cc
    e2e/restart_test.cc e2e/tuning_test.cc)
  target_sources(e2e_tests PRIVATE e2e/as_bare_test.cc e2e/command_gate_test.cc
    e2e/orphans_test.cc e2e/preemption_test.cc e2e/terminal_test.cc e2e/visible_gpus_test.cc
    e2e/objectives_test.cc e2e/parking_test.cc e2e/pause_test.cc e2e/release_01_test.cc
    e2e/room_test.cc e2e/several_gpus_test.cc)
  find_library(DRIVER_STUB cuda PATHS ${CUDAToolkit_LIBRARY_DIR}/stubs NO_DEFAULT_PATH)
  find_file(CUDA_HEADER cuda.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH)
  add_test(NAME system_entry_points
    COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/system/entry_points_test.py)
  set_tests_properties(system_entry_points PROPERTIES ENVIRONMENT
    "GPULANE_BUILD_DIR=${PROJECT_BINARY_DIR};CUDA_HEADER=${CUDA_HEADER};DRIVER_STUB=${DRIVER_STUB}")
  gpulane_program(sessions_benchmark SOURCES benchmarks/sessions_benchmark.cc
    LINKS gpulane_client gpulane_sandbox gpulane_server gpulane_supervisor GTest::gmock_main)
  add_dependencies(sessions_benchmark programs fakes)
  add_subdirectory(programs)
  add_subdirectory(gpu)
endif()

gpulane_compile_whole(unit_tests e2e_tests)

if(NOT GPULANE_SANITIZE)
  foreach(name install manual)
    add_test(NAME system_${name}
      COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/system/${name}_test.py)
    set_tests_properties(system_${name} PROPERTIES
      TIMEOUT 240 ENVIRONMENT GPULANE_BUILD_DIR=${PROJECT_BINARY_DIR})
  endforeach()
endif()
