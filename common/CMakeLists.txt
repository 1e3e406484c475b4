gpulane_library(gpulane_common
  SOURCES address.cc child_process.cc command_line.cc config_file.cc environment.cc file_lock.cc
    files.cc gate_file.cc grant_text.cc histogram.cc job_stats.cc log.cc manual.cc
    mps_programs.cc probe.cc process.cc report_text.cc table.cc text.cc units.cc wait.cc
  LINKS gpulane_proto absl::status absl::statusor absl::strings CLI11::CLI11 fmt::fmt
    spdlog::spdlog)
target_include_directories(gpulane_common SYSTEM PRIVATE ${TOMLPLUSPLUS_INCLUDE_DIR})
set_source_files_properties(command_line.cc PROPERTIES
  COMPILE_DEFINITIONS GPULANE_VERSION="${PROJECT_VERSION}")
gpulane_compile_by_folder(gpulane_common)
set_source_files_properties(command_line.cc config_file.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

gpulane_library(gpulane_nvml SOURCES nvml.cc LINKS ${CMAKE_DL_LIBS})
