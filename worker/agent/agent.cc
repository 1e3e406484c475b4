#include "worker/agent/agent.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "common/abi/clock.h"
#include "worker/agent/confinement.h"
#include "worker/agent/mechanisms/slices/slices.h"
#include "worker/driver/device.h"
#include "worker/driver/job_error.h"

namespace gpulane {
namespace {

// The thread polls, because waking it would cost a launch several microseconds.
constexpr int64_t kBusyNapNs = 20 * kMicrosecond;
constexpr int64_t kAlertNapNs = 100 * kMicrosecond;
constexpr int64_t kRestingNapNs = kMillisecond;
constexpr int64_t kAlertForNs = 2 * kSecond;
// Progress within a stream cannot be seen, so work in flight renews the lease for this long.
constexpr int64_t kLongestSilentHoldNs = 5 * kSecond;
// Long enough for an exit that does not wait for the thread.
constexpr int64_t kHoldBackNs = 2 * kSecond;

std::array<std::atomic<Agent*>, abi::kMostGpus> the_agents;
// By the driver's number for their GPU, where there are several.
std::array<std::atomic<Agent*>, abi::kMostGpus> by_device;
std::atomic<bool> making = false;

void Nap(int64_t ns) {
  const timespec length{.tv_nsec = std::max<int64_t>(ns, 1)};
  nanosleep(&length, nullptr);
}

// The program's signals are for its own threads. Returns an error number.
template <typename Body>
int Detach(Body body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  const auto run = [](void* argument) -> void* {
    prctl(PR_SET_NAME, "gpulane");
    (*std::unique_ptr<Body>(static_cast<Body*>(argument)))();
    return nullptr;
  };
  auto* const argument = new Body(std::move(body));
  const int error = pthread_create(&thread, nullptr, run, argument);
  if (error == 0) pthread_detach(thread);
  if (error != 0) delete argument;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

// By system call, since the preload library stands in for sigaction.
void DieOf(int signal) {
  const std::array<uint64_t, 4> default_action{};
  syscall(SYS_rt_sigaction, signal, default_action.data(), nullptr, sizeof(uint64_t));
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
}

// Handlers run in reverse, so one that is added after the driver's runs while the driver still
// works.
void LeaveAtExit() {
  const auto leave = [] {
    for (uint32_t part = 0; part < abi::kMostGpus; ++part) {
      if (Agent* agent = Agent::IfWorking(part))
        agent->Leave(Agent::Ending::kExit, agent->LongestLeaveNs() + kSecond);
    }
  };
  std::atexit(leave);
  std::at_quick_exit(leave);
}

}  // namespace

Agent::Agent(uint32_t part) : membership(Preloaded(), part), contexts(membership, LeaveAtExit) {
  if (has_siblings()) ChannelGroups::Get().ExpectSeveralGpus();
}

void Agent::StartAfreshAfterFork() {
  pthread_atfork(nullptr, nullptr, [] {
    only_ = nullptr;
    std::ranges::fill(the_agents, nullptr);
    std::ranges::fill(by_device, nullptr);
    making = false;
  });
}

Agent& Agent::Of(uint32_t part) {
  std::atomic<Agent*>& place = the_agents[part];
  while (place.load(std::memory_order_acquire) == nullptr) {
    if (making.exchange(true)) {
      Nap(kAlertNapNs);
      continue;
    }
    if (place == nullptr) place = new Agent(part);
    making = false;
  }
  return *place.load(std::memory_order_relaxed);
}

Agent* Agent::IfMade(uint32_t part) { return the_agents[part]; }

Agent& Agent::OfDevice(CUdevice device) {
  Agent& first = Of(0);
  if (!first.has_siblings() || device < 0 || std::cmp_greater_equal(device, abi::kMostGpus))
    return first;
  if (Agent* known = by_device[device]) return *known;
  try {
    const uint32_t part = first.membership.PartWith(cuda::Device::Numbered(device).Uuid());
    // One that is not the worker's has been reported, and counts as the first.
    Agent& agent =
        Of(part < std::min(first.membership.channel().gpu_count, abi::kMostGpus) ? part : 0);
    agent.device = device;
    by_device[device] = &agent;
    return agent;
  } catch (const JobError&) {
    return first;
  }
}

Agent& Agent::OfContext() {
  Agent& first = Of(0);
  if (!first.has_siblings()) return *(only_ = &first);
  CUdevice device = -1;
  try {
    cuda::Api().cuCtxGetDevice(&device);
  } catch (const JobError&) {
    return first;
  }
  return OfDevice(device);
}

Agent* Agent::IfWorking(uint32_t part) {
  Agent* agent = the_agents[part];
  // The child of a vfork shares its parent's memory.
  return agent != nullptr && agent->working_ && agent->pid_ == getpid() ? agent : nullptr;
}

void Agent::StartThread() {
  const MutexLock lock(round_);
  if (working_) return;
  membership.CatchUp();
  membership.Tend(NowNs(), /*draining=*/false);
  const auto tend_gate = [this] {
    while (TendGate()) Nap(kRestingNapNs);
  };
  int error = membership.bulk() ? Detach(tend_gate) : 0;
  if (error == 0) error = Detach([this] { Run(); });
  if (error != 0) {
    membership.self().threadless = true;
    membership.ReportProblem("cannot start gpulane's thread (" +
                             std::generic_category().message(error) +
                             "); raise its limit on threads or memory");
  }
  LeaveAtExit();
  working_ = true;
}

void Agent::Run() {
  prctl(PR_SET_TIMERSLACK, 1);
  while (ending() == Ending::kNone) Nap(Round(NowNs()));
  Finish();
}

void Agent::Finish() {
  if (membership.self().mps) {
    if (Detach([this] { Drain(); }) != 0) Drain();
    // A context cannot be waited for while one of its streams is being captured; the streams can.
    const int64_t deadline_ns = NowNs() + LongestLeaveNs();
    while ((!drained_ || watcher_busy_) && NowNs() < deadline_ns) {
      Nap(std::min(Round(NowNs()), kAlertNapNs));
    }
  }
  // A burst counts as over only after a moment of quiet.
  for (int look = 0; look < 3; ++look) Nap(std::min(Round(NowNs()), kAlertNapNs) + kAlertNapNs);
  hold.Release(NowNs());
  {
    const MutexLock lock(gate_);
    tends_gate_ = false;
  }
  membership.self().tended_ns = 0;
  membership.self().leaving_since_ns = 0;
  left_ = true;
  if (fatal_signal_ != 0) DieOf(fatal_signal_);
}

bool Agent::TendGate() {
  const MutexLock lock(gate_);
  if (!tends_gate_) return false;
  const int64_t now_ns = NowNs();
  membership.Tend(now_ns, NeedsOpenGate(now_ns));
  if (Watcher* watcher = watcher_;
      watcher != nullptr && membership.bulk() && watcher->TendGate(now_ns))
    membership.place().NoteWork(/*realtime=*/false, now_ns);
  return true;
}

int64_t Agent::Round(int64_t now_ns) {
  const MutexLock lock(round_);
  TendGate();
  // A parked process must keep out of the driver, where every call would wait.
  if (Rest()) return kRestingNapNs;
  const std::vector<Context*> all = contexts.All();
  std::optional<RelaxedCapture> relaxed;
  if (!all.empty()) relaxed.emplace();
  if (Preloaded()) FollowSlices(now_ns, /*has_context=*/!all.empty());
  Watcher::Seen seen;
  if (Watcher* watcher = watcher_) seen = watcher->Tend();
  const bool busy = jobs.Tend() || seen.busy;
  watcher_busy_ = seen.busy;
  if (Preloaded() ? seen.large : busy && membership.channel().realtime)
    membership.place().NoteWork(membership.channel().realtime, now_ns);
  if (!busy || seen.progress) progressed_ns_ = now_ns;
  const bool renew =
      now_ns - renewed_ns_ > kMillisecond && busy && now_ns - progressed_ns_ < kLongestSilentHoldNs;
  if (renew) renewed_ns_ = now_ns;
  const int64_t next_ns = hold.Tend(NowNs(), renew);
  // Without MPS, a reading would take the GPU from the realtime worker that has closed the gate.
  if (!membership.bulk() || abi::Passes(membership.place().lane().word())) {
    for (Context* context : all) context->TendClock(membership.preempts());
  }

  membership.self().stalled_ns.store(seen.busy ? now_ns - progressed_ns_ : 0,
                                     std::memory_order_relaxed);
  return ChooseNap(seen, busy, now_ns, next_ns);
}

int64_t Agent::ChooseNap(const Watcher::Seen& seen, bool busy, int64_t now_ns, int64_t next_ns) {
  if (next_ns - now_ns < kAlertForNs) planned_ns_ = now_ns;
  if (busy || seen.progress || planned_ns_ == now_ns) active_ns_ = now_ns;
  const bool needless = seen.steady && now_ns - planned_ns_ > kAlertForNs &&
                        !membership.preempts() && !membership.channel().marks_jobs;
  if (!membership.channel().realtime || needless) return kRestingNapNs;
  const int64_t nap_ns = now_ns - active_ns_ < kAlertForNs ? kAlertNapNs : kRestingNapNs;
  return std::min(busy ? kBusyNapNs : nap_ns, next_ns - NowNs());
}

bool Agent::Rest() {
  const abi::Channel& channel = membership.channel();
  // In this order: a launch counts itself before it looks for a pause.
  const uint64_t generation = channel.generation;
  Watcher* watcher = watcher_;
  if (!channel.Paused() || (watcher != nullptr && !watcher->Idle()) ||
      !(Preloaded() || jobs.Idle())) {
    if (membership.self().rested_generation != 0) membership.self().rested_generation = 0;
    return false;
  }
  membership.self().rested_generation = generation;
  membership.self().stalled_ns = 0;
  if (channel.parked) {
    ChannelGroups::Get().Doubt();
    checked_slices_ = {};
  }
  return true;
}

void Agent::FollowSlices(int64_t now_ns, bool has_context) {
  const abi::Slices slices = membership.channel().slices;
  const uint32_t gpu = membership.part();
  membership.bulk() ? ApplySlices(slices, membership.place(), now_ns, gpu)
                    : ApplySlices(slices, now_ns, gpu);
  if (has_context && std::exchange(checked_slices_, slices) != slices && !SlicesHold(gpu))
    membership.self().slices_failed = true;
}

bool Agent::NeedsOpenGate(int64_t now_ns) const {
  if (!membership.untended(now_ns)) return false;
  const abi::Channel& channel = membership.channel();
  // Nobody would have MPS end this process's work, so in the end its siblings are let through too.
  const int64_t leaving_ns = membership.self().leaving_since_ns;
  return channel.OnlyLeaversWork() || (leaving_ns != 0 && now_ns - leaving_ns > channel.grace_ns);
}

void Agent::Drain() {
  Watcher* watcher = watcher_;
  for (bool again = true; again;) {
    again = watcher != nullptr && watcher->Launching();
    for (const Context* context : contexts.All()) {
      const RelaxedCapture relaxed;
      cuda::Api().cuCtxSetCurrent(context->handle());
      cuda::Api().cuCtxSynchronize();
    }
  }
  drained_ = true;
}

int64_t Agent::LongestLeaveNs() const { return membership.channel().grace_ns + 20 * kSecond; }

void Agent::Leave(Ending ending, int64_t patience_ns, int signal) {
  int none = 0;
  fatal_signal_.compare_exchange_strong(none, signal);
  int64_t staying = 0;
  if (!left_) membership.self().leaving_since_ns.compare_exchange_strong(staying, NowNs());
  ending_thread_ = pthread_self();
  if (ending_ != Ending::kDeath) ending_ = ending;
  // With no thread, the one that exits does the waiting. A signal's handler cannot.
  if (membership.self().threadless) {
    if (ending == Ending::kExit && !left_) Finish();
    left_ = true;
  }
  const int64_t deadline_ns = NowNs() + patience_ns;
  while (!left_ && NowNs() < deadline_ns) Nap(kAlertNapNs);
  if (left_ && fatal_signal_ != 0) DieOf(fatal_signal_);
}

void Agent::Hasten(int64_t patience_ns) {
  const int64_t sooner_ns = std::max<int64_t>(membership.channel().grace_ns - patience_ns, 0);
  if (!left_) membership.self().leaving_since_ns = std::max<int64_t>(NowNs() - sooner_ns, 1);
}

bool Agent::HoldBack() const {
  if (ending() == Ending::kNone) return false;
  // An exit handler may be waiting for this thread, so after an exit it goes on in the end.
  const bool other = ending_thread_ != pthread_self() && membership.self().mps;
  const int64_t until_ns = NowNs() + (other ? kHoldBackNs : 0);
  while (ending() == Ending::kDeath || NowNs() < until_ns) Nap(kRestingNapNs);
  return true;
}

void Agent::Forget(CUcontext handle) {
  Context* context = contexts.Find(handle);
  if (context == nullptr) return;
  const cuda::Visit visit(handle);
  cuda::Api().cuCtxSynchronize();
  const MutexLock lock(round_);
  if (Watcher* watcher = watcher_) watcher->Forget(*context);
  jobs.Forget(*context);
  contexts.Remove(*context);
}

}  // namespace gpulane
