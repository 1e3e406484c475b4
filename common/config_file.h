#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"

namespace gpulane {

struct Setting {
  std::string name;  // In lower case, with dashes.
  // As on a command line; a list's items are joined by commas.
  std::string value;
  size_t line = 0;
};

// Reads a TOML file of `name = value` lines, in their order. A value that is not TOML, such as 6%
// or 100ms, is taken as text. Errors begin with the file's name and the line.
absl::StatusOr<std::vector<Setting>> ReadConfigFile(const std::filesystem::path& path);
absl::StatusOr<std::vector<Setting>> ParseConfig(std::string_view bytes,
                                                 const std::string& file_name);

// The one of `names` that takes the fewest edits to reach.
std::string Nearest(std::string_view name, const std::vector<std::string>& names);

}  // namespace gpulane
