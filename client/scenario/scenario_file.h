// Scenarios as TOML files. docs/tuning.md describes the format.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "client/scenario/scenario.h"

namespace gpulane {

// Takes a file's path, or the name of a scenario that comes with gpulane.
absl::StatusOr<Scenario> LoadScenario(const std::string& name);

// Commands run in the file's directory. Errors begin with the path and the line.
absl::StatusOr<Scenario> ParseScenario(std::string_view bytes, const std::filesystem::path& path);

std::vector<std::string> ShippedScenarios();

}  // namespace gpulane
