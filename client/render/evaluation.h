// The parts that an evaluation's text and its page share.
#pragma once

#include <string>
#include <vector>

#include "common/base/table.h"
#include "gpulane/v1/evaluation.pb.h"

namespace gpulane {

// What was measured, where and how.
std::vector<std::string> Circumstances(const v1::Evaluation& evaluation);
// Tells a tuning's fresh run from its trial.
std::string RowLabel(const v1::Evaluation& evaluation, int row);
Table ResultsTable(const v1::Evaluation& evaluation);
std::vector<std::string> Notes(const v1::Evaluation& evaluation);

}  // namespace gpulane
