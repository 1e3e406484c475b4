gpulane_library(gpulane_client
  SOURCES connection.cc doctor/doctor.cc doctor/host_checks.cc experiment/calibrate.cc
    experiment/evaluate.cc experiment/helper.cc experiment/private_coordinator.cc
    experiment/progress.cc experiment/scenario.cc experiment/testbed.cc experiment/verdict.cc
    render/calibration.cc render/changes.cc render/diagnosis.cc render/evaluation.cc
    render/events.cc render/report.cc render/status.cc
  LINKS gpulane_common gpulane_grpc gpulane_nvml)

gpulane_program(gpuctl
  SOURCES commands/calibrate.cc commands/changes.cc commands/doctor.cc commands/evaluate.cc
    commands/queries.cc main.cc
  LINKS gpulane_client)

gpulane_compile_by_folder(gpulane_client gpuctl)
