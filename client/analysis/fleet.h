// Several nodes' answers as one. Pure.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "gpulane/v1/report.pb.h"
#include "gpulane/v1/status.pb.h"

namespace gpulane {

// Each with its node's address.
template <typename Answer>
using Answers = std::vector<std::pair<std::string, Answer>>;

absl::StatusOr<v1::Status> Merged(const Answers<v1::Status>& answers);
// The reports must have their histograms, from which the classes' percentiles come.
absl::StatusOr<v1::Report> Merged(const Answers<v1::Report>& answers);

}  // namespace gpulane
