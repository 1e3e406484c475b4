#pragma once

#include <cstdint>
#include <deque>

#include "gpulane/v1/session.pb.h"

namespace gpulane {

// When a worker has lately had its device, by its own account.
class Activity {
 public:
  // How far back it goes, and so for how long the blame for a slow job can still change.
  static constexpr int64_t kMemoryNs = 5'000'000'000;

  struct Presence {
    double part = 0;  // Of the time asked about.
    int64_t longest_ns = 0;

    // Of two that were there about equally, the one with longer jobs is the likelier obstacle.
    bool Outweighs(const Presence& other) const;
  };

  void Add(const v1::SyncRequest& report, int64_t now_ns);
  // A worker that `carries_on` is taken to be still doing what it last reported.
  Presence During(int64_t begin_ns, int64_t end_ns, bool carries_on) const;
  // It has forgotten what came before this. With many short jobs, that is not long ago.
  int64_t known_since_ns() const { return known_since_ns_; }

 private:
  std::deque<v1::BusySpan> spans_;
  int64_t known_since_ns_ = 0;
};

}  // namespace gpulane
