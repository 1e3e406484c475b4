#include "common/os/environment.h"

#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace gpulane {

Environment CurrentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

Environment CudaEnvironment(const Environment& cuda) {
  Environment environment = CurrentEnvironment();
  std::erase_if(environment, [](const auto& variable) {
    return variable.first.starts_with("CUDA_MPS_") || variable.first == "CUDA_VISIBLE_DEVICES";
  });
  for (const auto& [name, value] : cuda) environment[name] = value;
  return environment;
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace gpulane
