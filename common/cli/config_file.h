#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace gpulane {

struct Setting {
  std::string name;  // In lower case, with dashes.
  // As on a command line; a list's items are joined by commas.
  std::string value;
  size_t line = 0;
  std::optional<std::vector<std::string>> items;  // If it is a list.
};

// What stands under one [name] or [[name]]. The top of the file has no name.
struct Section {
  std::string name;
  size_t line = 0;
  std::vector<Setting> settings;
};

inline constexpr size_t kMostConfigBytes = 64 << 10;

// Reads a TOML file of `name = value` lines, in their order. A value that is not TOML, such as 6%
// or 100ms, is taken as text. Errors begin with the file's name and the line.
absl::StatusOr<std::vector<Setting>> ReadConfigFile(const std::filesystem::path& path);
absl::StatusOr<std::vector<Setting>> ParseConfig(std::string_view bytes,
                                                 const std::string& file_name);
// The same for a file with sections, the top first. Inside those, names may be dotted.
absl::StatusOr<std::vector<Section>> ParseSections(std::string_view bytes,
                                                   const std::string& file_name);

// True or false, yes or no, on or off.
absl::StatusOr<bool> ParseSwitch(std::string_view text);

// The one of `names` that takes the fewest edits to reach.
std::string Nearest(std::string_view name, const std::vector<std::string>& names);

}  // namespace gpulane
