// The inputs of `phase` and `solve`, and how one CPU thread does each: plainly, in single
// precision, with nothing allocated per job.
#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

namespace gpulane {

// Two noisy tones of one frequency. The result is by how much the second lags, in radians.
class PhaseProblem {
 public:
  // A power of two.
  explicit PhaseProblem(uint32_t samples);

  // One after the other.
  std::span<const float> input() const { return signals_; }
  std::span<const float> window() const { return window_; }

  std::span<const float> Solve();
  // Throws JobError unless it agrees with Solve, and with the true lag.
  void Check(std::span<const float> result);

 private:
  std::vector<float> signals_;
  std::vector<float> window_;
  std::vector<uint32_t> reversed_;
  std::vector<std::complex<float>> twiddles_;
  std::vector<std::complex<float>> spectrum_;
  float lag_ = 0;
};

// y = A x, with a banded A; Y is y as kColumnLength rows of n columns; and the result is the z for
// which (I + Y'Y) z is the start of x.
class SolveProblem {
 public:
  static constexpr uint32_t kColumnLength = 128;

  explicit SolveProblem(uint32_t n);

  std::span<const float> input() const { return x_; }
  // A, in compressed rows.
  std::span<const int32_t> row_starts() const { return row_starts_; }
  std::span<const int32_t> columns() const { return columns_; }
  std::span<const float> values() const { return values_; }

  std::span<const float> Solve();
  // Throws JobError unless it agrees with Solve, and satisfies the equations.
  void Check(std::span<const float> result);

 private:
  const size_t n_;
  std::vector<float> x_;
  std::vector<int32_t> row_starts_ = {0};
  std::vector<int32_t> columns_;
  std::vector<float> values_;
  std::vector<float> y_;
  std::vector<float> factor_;
  std::vector<float> z_;
};

}  // namespace gpulane
