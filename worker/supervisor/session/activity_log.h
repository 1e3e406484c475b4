#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "common/abi/channel.h"
#include "common/base/mutex.h"
#include "gpulane/v1/session.pb.h"

namespace gpulane {

// When a worker had its device: always in outline, so that another's slow job can be put down to
// it, and job by job during a trace. Both take bounded space. Thread-safe.
class ActivityLog {
 public:
  static constexpr size_t kMostSpans = 32;
  static constexpr size_t kMostTraced = 100'000;

  // Its times must be in order.
  void AddJob(const abi::JobRecord& job);
  // For a bulk command, which may never be idle: it has had work between these two times.
  // `device` is as in a job's record.
  void AddWorking(int64_t begin_ns, int64_t end_ns, int64_t span_ns, uint32_t device = 0);
  void AddHolds(const abi::HoldLog& log, uint32_t device = 0);

  // Moves the outline into the request, and adds the next piece of the trace if one is ready. A
  // worker that is ending does not wait for the trace to end.
  void Fill(v1::SyncRequest& request, int64_t now_ns);
  // Takes the answer to that request.
  void Follow(const v1::SyncRequest& request, const v1::Orders& orders);
  // Whether a further call would carry a piece.
  bool behind() const;

 private:
  void AddBusy(int64_t begin_ns, int64_t end_ns, int64_t length_ns, uint32_t device)
      REQUIRES(mutex_);
  v1::Tracks* RoomAt(int64_t time_ns) REQUIRES(mutex_);

  mutable Mutex mutex_;
  // These two are by the GPU's position.
  std::map<size_t, std::vector<v1::BusySpan>> spans_ LOCKED_BY(mutex_);
  std::map<size_t, uint64_t> holds_read_ LOCKED_BY(mutex_);
  uint32_t streams_ LOCKED_BY(mutex_) = 0;

  int64_t begin_ns_ LOCKED_BY(mutex_) = 0;
  int64_t end_ns_ LOCKED_BY(mutex_) = 0;
  size_t traced_ LOCKED_BY(mutex_) = 0;
  bool closed_ LOCKED_BY(mutex_) = true;
  // Until it is closed, the last is still being filled.
  std::deque<v1::Tracks> pieces_ LOCKED_BY(mutex_);
  uint32_t pieces_sent_ LOCKED_BY(mutex_) = 0;
};

}  // namespace gpulane
