#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/job_stats.h"

namespace gpulane {

// One worker's figures over time, in bounded space: the older they are, the coarser the slices.
class History {
 public:
  struct Excerpt {
    JobStats stats;
    std::vector<std::string> not_in_force;
    int64_t end_ns = 0;  // When the last of it came.
  };

  void Add(int64_t now_ns, const JobStats& stats, const std::vector<std::string>& not_in_force);
  // Whole slices, so it may reach back further than asked, by up to about a quarter.
  Excerpt Since(int64_t from_ns) const;

 private:
  struct Slice {
    int64_t begin_ns;
    int64_t end_ns;
    JobStats stats;
  };

  void MergeTwoSlices(int64_t now_ns);

  std::vector<Slice> slices_;
  // When each cause last held.
  std::map<std::string, int64_t> lapses_;
};

}  // namespace gpulane
