// The CPU's verdict on a workload's result. Each throws JobError at the first wrong value.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace gpulane {

// Outputs are filled with this byte before a job; as a float of any width, it is NaN.
inline constexpr unsigned char kSpoiled = 0xff;

// Every thread has written, and a sample of them exactly the right value.
void CheckFma(std::span<const float> results, uint32_t iterations);

// `words` are PatternWord(first), PatternWord(first + 1), and so on.
void CheckPattern(std::span<const uint32_t> words, uint64_t first);

// A sample of the column-major product of two n x n matrices, which hold PatternBf16 from 0 and
// from n * n. `entry` fetches the product's value at an offset.
void CheckProduct(uint32_t n, const std::function<float(uint64_t)>& entry);

void CheckNear(uint64_t position, double found, double expected, double tolerance);

float FromBf16(uint16_t bits);

}  // namespace gpulane
