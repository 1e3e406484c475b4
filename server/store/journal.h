#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "server/store/archive.h"

namespace gpulane {

// Logs events, and keeps them until they are stored. Thread-safe, and never waits for the disk.
class Journal {
 public:
  explicit Journal(const Archive& archive) : archive_(archive) {}

  // `text` is a whole sentence, which names the worker and the device itself.
  void Note(v1::Event::Kind kind, const std::string& device, const std::string& worker,
            const std::string& text, bool warning = false);
  // For what concerns no one worker.
  void Fault(const std::string& device, const std::string& text) {
    Note(v1::Event::FAULT, device, "", text, /*warning=*/true);
  }
  void Recovered(const std::string& device, const std::string& text) {
    Note(v1::Event::RECOVERED, device, "", text);
  }

  // For one thread at a time.
  std::vector<DatedEvent> Unstored() const;
  void MarkStored(size_t count);

 private:
  const Archive& archive_;
  mutable std::mutex mutex_;
  std::deque<DatedEvent> unstored_;
  uint64_t dropped_ = 0;
};

}  // namespace gpulane
