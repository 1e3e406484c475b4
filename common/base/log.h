// Progress and warnings, to stderr.
#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

namespace gpulane {

void StartLog(const std::string& program);
void WriteLog(bool warning, const std::string& line);

template <typename... Args>
void Log(fmt::format_string<Args...> format, Args&&... args) {
  WriteLog(false, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void Warn(fmt::format_string<Args...> format, Args&&... args) {
  WriteLog(true, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace gpulane
