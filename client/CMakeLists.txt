gpulane_library(gpulane_client
  SOURCES connection.cc experiment/evaluate.cc experiment/helper.cc experiment/progress.cc
    experiment/scenario.cc experiment/testbed.cc experiment/verdict.cc render/changes.cc
    render/evaluation.cc render/report.cc render/status.cc
  LINKS gpulane_common gpulane_grpc)

gpulane_program(gpuctl SOURCES commands/changes.cc commands/evaluate.cc commands/queries.cc main.cc
  LINKS gpulane_client)
