#include "common/base/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace gpulane {

void StartLog(const std::string& program) {
  spdlog::set_default_logger(
      std::make_shared<spdlog::logger>(program, std::make_shared<spdlog::sinks::stderr_sink_mt>()));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %n %l: %v");
}

void WriteLog(bool warning, const std::string& line) {
  spdlog::default_logger_raw()->log(warning ? spdlog::level::warn : spdlog::level::info, line);
}

}  // namespace gpulane
