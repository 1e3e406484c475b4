#include "worker/workloads/problems.h"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "worker/workloads/arithmetic.h"
#include "worker/workloads/checks.h"

namespace gpulane {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kTrueLag = 0.7;

// Without the standard one's care for infinities, which costs a call.
std::complex<float> Times(std::complex<float> a, std::complex<float> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

}  // namespace

PhaseProblem::PhaseProblem(uint32_t samples)
    : signals_(size_t{2} * samples),
      window_(samples),
      reversed_(samples),
      twiddles_(samples),
      spectrum_(samples) {
  // Between two bins, as a real signal would be.
  const double cycles = samples / 16.0 + 0.3;
  for (uint32_t i = 0; i < samples; ++i) {
    const double part = static_cast<double>(i) / samples;
    signals_[i] = static_cast<float>(std::cos(kTurn * cycles * part)) + PatternValue(i) / 10;
    signals_[samples + i] = static_cast<float>(std::cos(kTurn * cycles * part - kTrueLag)) +
                            PatternValue(samples + i) / 10;
    window_[i] = static_cast<float>((1 - std::cos(kTurn * part)) / 2);
    reversed_[i] = reversed_[i / 2] / 2 + i % 2 * (samples / 2);
  }
  for (uint32_t half = 1; half < samples; half *= 2) {
    for (uint32_t i = 0; i < half; ++i)
      twiddles_[half + i] = std::polar(1.0, -kTurn * i / (2 * half));
  }
}

// One radix-2 transform serves both signals, as its real and imaginary parts.
std::span<const float> PhaseProblem::Solve() {
  const size_t n = window_.size();
  for (size_t i = 0; i < n; ++i)
    spectrum_[reversed_[i]] = {signals_[i] * window_[i], signals_[n + i] * window_[i]};
  for (size_t half = 1; half < n; half *= 2) {
    for (size_t first = 0; first < n; first += 2 * half) {
      for (size_t i = first; i < first + half; ++i) {
        const std::complex<float> turned = Times(spectrum_[i + half], twiddles_[half + i - first]);
        spectrum_[i + half] = spectrum_[i] - turned;
        spectrum_[i] += turned;
      }
    }
  }
  std::complex<float> peak;
  for (size_t bin = 1; bin < n / 2; ++bin) {
    const std::complex<float> mirrored = std::conj(spectrum_[n - bin]);
    const std::complex<float> cross =
        Times(spectrum_[bin] + mirrored, std::conj(Times(spectrum_[bin] - mirrored, {0, -1})));
    if (std::norm(cross) > std::norm(peak)) peak = cross;
  }
  lag_ = std::arg(peak);
  return {&lag_, 1};
}

void PhaseProblem::Check(std::span<const float> result) {
  CheckNear(0, result[0], Solve()[0], 1e-3);
  CheckNear(0, result[0], kTrueLag, 0.1);
}

SolveProblem::SolveProblem(uint32_t n)
    : n_(n), x_(n_ * kColumnLength), y_(x_.size()), factor_(n_ * n_), z_(n_) {
  const auto rows = static_cast<int32_t>(x_.size());
  for (int32_t row = 0; row < rows; ++row) {
    x_[row] = PatternValue(row);
    for (int32_t column = std::max(row - 2, 0); column < std::min(row + 3, rows); ++column) {
      columns_.push_back(column);
      values_.push_back(PatternValue(x_.size() + values_.size()) / 4);
    }
    row_starts_.push_back(static_cast<int32_t>(columns_.size()));
  }
}

std::span<const float> SolveProblem::Solve() {
  for (size_t row = 0; row < y_.size(); ++row) {
    float sum = 0;
    for (int32_t at = row_starts_[row]; at < row_starts_[row + 1]; ++at)
      sum += values_[at] * x_[columns_[at]];
    y_[row] = sum;
  }
  // Cholesky's factor, a row at a time; with each, a step of the forward substitution.
  const auto dot = [](const float* one, const float* other, size_t length) {
    return std::transform_reduce(one, one + length, other, 0.0F);
  };
  for (size_t i = 0; i < n_; ++i) {
    float* row = &factor_[i * n_];
    for (size_t j = 0; j <= i; ++j) {
      const float entry = dot(&y_[i * kColumnLength], &y_[j * kColumnLength], kColumnLength) -
                          dot(row, &factor_[j * n_], j);
      row[j] = i == j ? std::sqrt(entry + 1) : entry / factor_[j * n_ + j];
    }
    z_[i] = (x_[i] - dot(row, z_.data(), i)) / row[i];
  }
  for (size_t i = n_; i-- > 0;) {
    z_[i] /= factor_[i * n_ + i];
    for (size_t j = 0; j < i; ++j) z_[j] -= factor_[i * n_ + j] * z_[i];
  }
  return z_;
}

void SolveProblem::Check(std::span<const float> result) {
  const std::vector<float> found(result.begin(), result.end());
  Solve();
  std::vector<double> product(kColumnLength);
  for (size_t at = 0; at < y_.size(); ++at)
    product[at % kColumnLength] += static_cast<double>(y_[at]) * found[at / kColumnLength];
  for (size_t i = 0; i < n_; ++i) {
    CheckNear(i, found[i], z_[i], 1e-3);
    CheckNear(i,
              std::inner_product(product.begin(), product.end(), &y_[i * kColumnLength],
                                 static_cast<double>(found[i])),
              x_[i], 1e-2);
  }
}

}  // namespace gpulane
