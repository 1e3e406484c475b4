#include "client/analysis/statistics.h"

#include <array>
#include <cmath>
#include <numeric>

namespace gpulane {
namespace {

// The 97.5th percentile of Student's t. A fractional degree is rounded down, which errs wide.
double CriticalT(double degrees) {
  constexpr std::array kFewDegrees = {12.706, 4.303, 3.182, 2.776, 2.571,
                                      2.447,  2.365, 2.306, 2.262};
  const auto whole = static_cast<size_t>(std::max(1.0, degrees + 1e-9));
  if (whole <= kFewDegrees.size()) return kFewDegrees.at(whole - 1);
  // Its expansion in 1/degrees, which is within 0.003 from here on.
  return 1.960 + 2.372 / degrees + 2.822 / (degrees * degrees);
}

double Degrees(std::span<const double> samples) { return static_cast<double>(samples.size() - 1); }

double VarianceOfMean(std::span<const double> samples) {
  const double mean = Mean(samples);
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  return squares / Degrees(samples) / static_cast<double>(samples.size());
}

}  // namespace

double Mean(std::span<const double> samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
}

std::optional<double> Margin(std::span<const double> samples) {
  if (samples.size() < 2) return std::nullopt;
  return CriticalT(Degrees(samples)) * std::sqrt(VarianceOfMean(samples));
}

std::optional<bool> Differ(std::span<const double> first, std::span<const double> second) {
  if (first.size() < 2 || second.size() < 2) return std::nullopt;
  const double gap = std::abs(Mean(first) - Mean(second));
  const double a = VarianceOfMean(first);
  const double b = VarianceOfMean(second);
  const double spread = a * a / Degrees(first) + b * b / Degrees(second);
  if (!std::isnormal(spread)) return gap > 0;
  return gap > CriticalT((a + b) * (a + b) / spread) * std::sqrt(a + b);
}

}  // namespace gpulane
