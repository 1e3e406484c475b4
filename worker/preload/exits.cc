// An MPS client that ends with work in flight can hang the others. So where a signal's action is
// the default, a handler of ours stands in unseen, and lets the process die once its work has
// ended.

#include <dlfcn.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>

#include "common/abi/clock.h"
#include "worker/preload/hooks.h"

namespace gpulane::preload {
namespace {

constexpr std::array kRequests = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                  SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU};
constexpr std::array kCrashes = {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL};

// The interrupted thread may hold a lock that the wait needs. So after this long it runs on, up to
// its next launch; one that has crashed cannot, and dies.
constexpr int64_t kRequestPatienceNs = 250 * kMillisecond;
constexpr int64_t kCrashPatienceNs = 3 * kSecond;

std::atomic<bool> guarding = false;

template <typename Function>
Function* Next(std::atomic<void*>& cache, const char* name) {
  if (cache == nullptr) cache = RealDlsym(RTLD_NEXT, name);
  return reinterpret_cast<Function*>(cache.load());
}

int RealSigaction(int signal, const struct sigaction* action, struct sigaction* old) {
  static std::atomic<void*> next = nullptr;
  return Next<decltype(RealSigaction)>(next, "sigaction")(signal, action, old);
}

bool IsCrash(int signal) { return std::ranges::count(kCrashes, signal) > 0; }

bool Guarded(int signal) {
  return guarding && (IsCrash(signal) || std::ranges::count(kRequests, signal) > 0);
}

void OnFatalSignal(int signal) {
  const int error = errno;
  Guest* guest = Guest::IfWorking();
  if (guest != nullptr && !IsCrash(signal)) {
    guest->Leave(InsideDriver() ? 0 : kRequestPatienceNs, signal);
  } else {
    if (guest != nullptr) guest->Leave(kCrashPatienceNs);
    const struct sigaction standard = {};
    RealSigaction(signal, &standard, nullptr);
    raise(signal);
  }
  errno = error;
}

void Guard(int signal) {
  struct sigaction action = {};
  if (RealSigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  action = {};
  action.sa_handler = OnFatalSignal;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  RealSigaction(signal, &action, nullptr);
}

[[noreturn]] void ExitNow(int status) {
  if (Guest* guest = Guest::IfWorking())
    guest->Leave(InsideDriver() ? kCrashPatienceNs : guest->LongestLeaveNs());
  while (true) syscall(SYS_exit_group, status);
}

}  // namespace

void GuardExits() {
  if (guarding.load(std::memory_order_relaxed) || !Guest::Get().membership.self().mps) return;
  guarding = true;
  for (const int signal : kRequests) Guard(signal);
  for (const int signal : kCrashes) Guard(signal);
}

}  // namespace gpulane::preload

namespace preload = gpulane::preload;

// NOLINTBEGIN(readability-identifier-naming): these names are the C library's.
extern "C" {

int sigaction(int number, const struct sigaction* action, struct sigaction* old) noexcept {
  const int result = preload::RealSigaction(number, action, old);
  if (result != 0 || !preload::Guarded(number)) return result;
  if (old != nullptr && old->sa_handler == preload::OnFatalSignal) *old = {};
  preload::Guard(number);
  return result;
}

sighandler_t signal(int number, sighandler_t handler) noexcept {
  static std::atomic<void*> next = nullptr;
  const sighandler_t old =
      preload::Next<sighandler_t(int, sighandler_t)>(next, "signal")(number, handler);
  if (preload::Guarded(number)) preload::Guard(number);
  return old == preload::OnFatalSignal ? SIG_DFL : old;
}

void _exit(int status) { preload::ExitNow(status); }
void _Exit(int status) noexcept { preload::ExitNow(status); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
