gpulane_library(gpulane_client
  SOURCES analysis/comparison.cc analysis/conclusion.cc analysis/fleet.cc analysis/noise.cc
    analysis/recommendation.cc analysis/requirement.cc
    analysis/search.cc analysis/statistics.cc analysis/verdict.cc connection.cc
    doctor/doctor.cc doctor/host_checks.cc
    experiment/bench.cc experiment/calibrate.cc experiment/evaluate.cc experiment/helper.cc
    experiment/observer.cc experiment/private_coordinator.cc experiment/progress.cc
    experiment/run.cc experiment/testbed.cc render/calibration.cc render/changes.cc render/chart.cc
    render/comparison.cc render/diagnosis.cc render/evaluation.cc render/events.cc render/pages.cc
    render/device_detail.cc render/shares.cc
    render/report.cc render/status.cc render/top.cc render/trace.cc result_file.cc
    scenario/metric.cc scenario/scenario.cc scenario/scenario_file.cc
  LINKS gpulane_common gpulane_grpc gpulane_nvml re2::re2)

gpulane_program(gpuctl
  SOURCES commands/calibrate.cc commands/changes.cc commands/doctor.cc commands/evaluate.cc
    commands/queries.cc commands/results.cc commands/shares.cc commands/top.cc commands/trace.cc main.cc
  LINKS gpulane_client)

gpulane_compile_whole(gpulane_client gpuctl)

# gpuctl finds these from its own place, in a build as when installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/gpulane)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/scenarios ${PROJECT_BINARY_DIR}/share/gpulane/scenarios SYMBOLIC)
