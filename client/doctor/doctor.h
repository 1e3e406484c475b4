#pragma once

#include <filesystem>

#include "common/wire/address.h"
#include "gpulane/v1/diagnosis.pb.h"

namespace gpulane {

// Examines this node, with or without a coordinator. It changes no setting, and puts no test client
// on a GPU that has workers.
v1::Diagnosis Diagnose(const Address& address, const std::filesystem::path& state_directory);

}  // namespace gpulane
