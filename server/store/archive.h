#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/abi/clock.h"
#include "common/base/backoff.h"
#include "gpulane/v1/events.pb.h"
#include "server/store/database.h"
#include "server/store/tally.h"

namespace gpulane {

// A worker as reports know it.
struct Page {
  std::string key;
  // Name, class, device, workload, state, failure and restarts; the figures are the tally's.
  v1::WorkerReport heading;
  Tally tally;
  int64_t began_ns = 0;
  int64_t ended_ns = 0;  // When its processes were gone; 0 until then.
};

struct DatedEvent {
  int64_t time_ns = 0;
  v1::Event event;
};

// The stored history of workers' figures and of events. While its file cannot be used it carries on
// in memory, and says so. Thread-safe; any method but Now may wait for the disk.
//
// Its clock is the wall clock at its opening, or its last write if that is later, plus the
// monotonic time since. So a step of the wall clock neither ages nor reorders anything.
class Archive {
 public:
  struct Options {
    std::filesystem::path path;  // Empty keeps it in memory.
    int64_t retention_ns = kSecond * 86400 * 30;
    uint64_t most_bytes = 256 << 20;
  };

  explicit Archive(Options options);
  ~Archive();

  int64_t Now() const { return offset_ns_ + NowNs(); }
  // Why history is not being stored; empty if it is.
  std::string problem() const;

  // Adds a snapshot of each page, thins out their older ones, and drops what is too old or too
  // much. Returns false if it should be tried again.
  bool Write(const std::vector<Page>& pages, const std::vector<DatedEvent>& events, int64_t now_ns);
  // Whether a Write would look for what is too old, which is what ended before KeptFrom.
  bool PruneDue(int64_t now_ns) const;
  int64_t KeptFrom(int64_t now_ns) const { return now_ns - doubtful_ns_ - options_.retention_ns; }
  // Whether the file has been replaced since the last call, and so lacks the living workers.
  bool TakeFreshness();

  struct Selection {
    int64_t from_ns = 0;
    std::string name;  // Empty for any.
    size_t most_ended = 0;
    std::set<std::string> known;  // Keys to pass over.
  };
  // Those that were living, and the last to end after `from_ns`. Says whether `more` have.
  std::vector<Page> Pages(const Selection& selection, bool& more);
  // The worker's latest snapshot up to that time; an empty one if there is none.
  Tally TallyAt(const std::string& key, int64_t time_ns);
  // An empty name takes every event.
  v1::Events Events(int64_t from_ns, const std::string& worker, uint32_t limit);

 private:
  void Open();
  void Close();
  void FallBack(const absl::Status& cause);
  // Notes damage, and returns whether all was well.
  bool Check(const absl::Status& status);
  absl::Status Add(const Page& page, int64_t now_ns);
  absl::Status Prune(int64_t now_ns, bool full);
  Tally TallyLocked(const std::string& key, int64_t time_ns);

  const Options options_;
  int64_t offset_ns_ = 0;
  // A wall clock that is wrong at the opening must not make everything look old.
  int64_t doubtful_ns_ = 0;

  mutable std::mutex problem_mutex_;
  std::string problem_;

  std::mutex mutex_;
  std::optional<Database> database_;
  bool on_disk_ = false;
  bool damaged_ = false;
  bool fresh_ = false;
  Backoff reopening_;
  std::atomic<int64_t> pruned_ns_ = 0;
};

}  // namespace gpulane
