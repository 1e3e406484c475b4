// How sure a few repeated runs make a figure. Pure.
#pragma once

#include <optional>
#include <span>

namespace gpulane {

double Mean(std::span<const double> samples);

// Half the width of Student's 95% confidence interval for the mean. It takes two samples.
std::optional<double> Margin(std::span<const double> samples);

// Whether the means differ at 95% confidence, by Welch's test. It takes two samples of each.
std::optional<bool> Differ(std::span<const double> first, std::span<const double> second);

}  // namespace gpulane
