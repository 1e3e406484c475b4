// A mutex that says what it guards, in a way that clang checks. Standard library only.
#pragma once

#include <chrono>
#include <mutex>

#ifdef __clang__
#define GPULANE_LOCKING(attribute) __attribute__((attribute))
#else
#define GPULANE_LOCKING(attribute)
#endif

#define LOCKED_BY(mutex) GPULANE_LOCKING(guarded_by(mutex))
// For a function, or a lambda, whose caller holds it.
#define REQUIRES(mutex) GPULANE_LOCKING(requires_capability(mutex))

namespace gpulane {

// NOLINTBEGIN(readability-identifier-naming): a condition variable needs the standard's names.
class GPULANE_LOCKING(capability("mutex")) Mutex {
 public:
  // It tries for a moment first. A launch shares locks with the agent's thread, which holds them
  // for a microsecond, and waking from a sleep takes tens.
  void lock() GPULANE_LOCKING(acquire_capability()) {
    if (mutex_.try_lock()) return;
    const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(10);
    while (std::chrono::steady_clock::now() < until) {
      if (mutex_.try_lock()) return;
    }
    mutex_.lock();
  }
  void unlock() GPULANE_LOCKING(release_capability()) { mutex_.unlock(); }
  bool try_lock() GPULANE_LOCKING(try_acquire_capability(true)) { return mutex_.try_lock(); }

 private:
  std::mutex mutex_;
};
// NOLINTEND(readability-identifier-naming)

class GPULANE_LOCKING(scoped_lockable) MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) GPULANE_LOCKING(acquire_capability(mutex)) : mutex_(mutex) {
    mutex_.lock();
  }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() GPULANE_LOCKING(release_capability()) {
    if (held_) mutex_.unlock();
  }

  void Unlock() GPULANE_LOCKING(release_capability()) {
    held_ = false;
    mutex_.unlock();
  }
  void Relock() GPULANE_LOCKING(acquire_capability()) {
    mutex_.lock();
    held_ = true;
  }

 private:
  Mutex& mutex_;
  bool held_ = true;
};

}  // namespace gpulane
