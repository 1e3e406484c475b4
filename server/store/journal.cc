#include "server/store/journal.h"

#include <google/protobuf/util/time_util.h>

#include "common/base/log.h"
#include "common/base/text.h"

namespace gpulane {
namespace {

constexpr size_t kMostUnstored = 4096;
constexpr size_t kLongestText = 2000;

}  // namespace

void Journal::Note(v1::Event::Kind kind, const std::string& device, const std::string& worker,
                   const std::string& text, bool warning) {
  WriteLog(warning, text);
  using google::protobuf::util::TimeUtil;
  DatedEvent dated{.time_ns = archive_.Now()};
  dated.event.set_time(TimeUtil::ToString(TimeUtil::MillisecondsToTimestamp(
      TimeUtil::TimestampToMilliseconds(TimeUtil::GetCurrentTime()))));
  dated.event.set_kind(kind);
  dated.event.set_device(device);
  dated.event.set_worker(worker);
  dated.event.set_text(Printable(Join(Split(text.substr(0, kLongestText), "\n"), " ")));
  const std::scoped_lock lock(mutex_);
  if (unstored_.size() < kMostUnstored) {
    unstored_.push_back(std::move(dated));
  } else {
    ++dropped_;
  }
}

std::vector<DatedEvent> Journal::Unstored() const {
  const std::scoped_lock lock(mutex_);
  return {unstored_.begin(), unstored_.end()};
}

void Journal::MarkStored(size_t count) {
  std::unique_lock lock(mutex_);
  unstored_.erase(unstored_.begin(), unstored_.begin() + static_cast<ptrdiff_t>(count));
  const uint64_t dropped = std::exchange(dropped_, 0);
  lock.unlock();
  if (dropped > 0)
    Fault("", Counted(dropped, "event") + " could not be stored, and are in the log only");
}

}  // namespace gpulane
