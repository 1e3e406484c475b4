// Takes timings, and prints each as a line of JSON: a gpulane.v1.Timing. C++17, for nvcc too.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "common/abi/clock.h"

namespace gpulane {

struct Case {
  const char* topic;
  std::string way;
  uint32_t blocks = 0;
  uint32_t threads = 0;
  uint64_t bytes = 0;
  double true_us = 0;
};

struct Grid {
  uint32_t blocks;
  uint32_t threads;
};
// The first is the one for a launch's floor, and for its cost against the size of its arguments.
inline constexpr Grid kLaunchGrids[] = {{1, 32}, {1, 1024}, {64, 256}, {1024, 1024}};

template <typename Action>
double NsFor(Action action) {
  const int64_t began_ns = NowNs();
  action();
  return static_cast<double>(NowNs() - began_ns);
}

// `sample` returns nanoseconds. After a warm-up, it takes 2,000 or 80 ms of them, and at least 3.
template <typename Sample>
std::vector<double> Samples(Sample sample) {
  const int64_t warm_ns = NowNs() + 2 * kMillisecond;
  do sample();
  while (NowNs() < warm_ns);
  std::vector<double> samples_ns;
  samples_ns.reserve(2000);
  for (const int64_t end_ns = NowNs() + 80 * kMillisecond;
       samples_ns.size() < 3 || (samples_ns.size() < 2000 && NowNs() < end_ns);) {
    // Back to back, samples would fall into step with whatever polls on either side.
    for (const int64_t go_ns = NowNs() + static_cast<int64_t>(samples_ns.size() * 1777 % 5000);
         NowNs() < go_ns;) {
    }
    samples_ns.push_back(sample());
  }
  std::sort(samples_ns.begin(), samples_ns.end());
  return samples_ns;
}

inline void Report(const Case& what, const std::vector<double>& sorted_ns) {
  const double mean_ns = std::accumulate(sorted_ns.begin(), sorted_ns.end(), 0.0) /
                         static_cast<double>(sorted_ns.size());
  std::printf(
      R"({"topic": "%s", "way": "%s", "blocks": %u, "threads": %u, "bytes": %)" PRIu64
      R"(, "true_us": %.3f, "count": %zu, "min_us": %.3f, "p50_us": %.3f, "mean_us": %.3f, "max_us": %.3f})"
      "\n",
      what.topic, what.way.c_str(), what.blocks, what.threads, what.bytes, what.true_us,
      sorted_ns.size(), sorted_ns.front() / 1e3, sorted_ns[sorted_ns.size() / 2] / 1e3,
      mean_ns / 1e3, sorted_ns.back() / 1e3);
}

template <typename Action>
void Time(const Case& what, Action action) {
  Report(what, Samples([&] { return NsFor(action); }));
}

// Each needs a current context.
void TimeLaunches();
void TimeMemory();

}  // namespace gpulane
