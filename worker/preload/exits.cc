// An MPS client that ends with work in flight can hang the others. So where a signal's action is
// the default, a handler of ours stands in unseen, and lets the process die once its work has
// ended.

#include <dlfcn.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>

#include "common/abi/clock.h"
#include "worker/preload/hooks.h"
#include "worker/preload/routes.h"

namespace gpulane::preload {
namespace {

constexpr std::array kRequests = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                  SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU};
constexpr std::array kCrashes = {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL};

// The interrupted thread may hold a lock that the wait needs. So after this long it runs on, up to
// its next call of the driver. One that has crashed cannot, and has MPS end its work.
constexpr int64_t kRequestPatienceNs = 5 * kSecond;
constexpr int64_t kCrashPatienceNs = 3 * kSecond;
constexpr int64_t kTerminationNs = 5 * kSecond;

std::atomic<bool> guarding = false;

// One of the C library's functions.
template <typename Function>
class Next {
 public:
  constexpr explicit Next(const char* name) : name_(name) {}
  Function* Get() {
    if (function_ == nullptr) function_ = RealDlsym(RTLD_NEXT, name_);
    return reinterpret_cast<Function*>(function_.load());
  }

 private:
  const char* const name_;
  std::atomic<void*> function_ = nullptr;
};

using NextSignal = Next<sighandler_t(int, sighandler_t)>;
constinit Next<int(int, const struct sigaction*, struct sigaction*)> next_sigaction("sigaction");
constinit NextSignal next_signal("signal");
constinit NextSignal next_sysv_signal("__sysv_signal");

// A signal's handler may call these, and there dlsym could deadlock. Only another library's
// constructor can come before this.
[[gnu::constructor]] void FindSignalFunctions() {
  next_sigaction.Get();
  next_signal.Get();
  next_sysv_signal.Get();
}

int RealSigaction(int signal, const struct sigaction* action, struct sigaction* old) {
  return next_sigaction.Get()(signal, action, old);
}

bool IsCrash(int signal) { return std::ranges::count(kCrashes, signal) > 0; }

bool Guarded(int signal) {
  return guarding && (IsCrash(signal) || std::ranges::count(kRequests, signal) > 0);
}

void LeaveInHaste(Agent& agent) {
  agent.Hasten(kCrashPatienceNs);
  agent.Leave(Agent::Ending::kDeath, kCrashPatienceNs + kTerminationNs);
}

void OnFatalSignal(int signal) {
  const int error = errno;
  Agent* agent = Agent::IfWorking();
  if (agent != nullptr && !IsCrash(signal)) {
    agent->Leave(Agent::Ending::kDeath, InsideDriver() ? 0 : kRequestPatienceNs, signal);
  } else {
    if (agent != nullptr) LeaveInHaste(*agent);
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
  Agent* agent = Agent::IfWorking();
  if (agent != nullptr && InsideDriver()) {
    LeaveInHaste(*agent);
  } else if (agent != nullptr) {
    agent->Leave(Agent::Ending::kDeath, agent->LongestLeaveNs());
  }
  while (true) syscall(SYS_exit_group, status);
}

sighandler_t SetHandler(NextSignal& next, int signal, sighandler_t handler) {
  const sighandler_t old = next.Get()(signal, handler);
  if (Guarded(signal)) Guard(signal);
  return old == OnFatalSignal ? SIG_DFL : old;
}

}  // namespace

void GuardExits(const abi::Member& self) {
  if (guarding.load(std::memory_order_relaxed) || !self.mps || self.threadless) return;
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
  return preload::SetHandler(preload::next_signal, number, handler);
}

// What `signal` becomes in strict ISO C.
sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept {
  return preload::SetHandler(preload::next_sysv_signal, number, handler);
}

void _exit(int status) { preload::ExitNow(status); }
void _Exit(int status) noexcept { preload::ExitNow(status); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
