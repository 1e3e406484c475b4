#include "worker/supervisor/command/signal_relay.h"

#include <algorithm>

#include "common/base/log.h"

namespace gpulane {
namespace {

// An exit this soon after Ctrl-C is taken for its effect. torchrun waits as long for its workers.
constexpr int64_t kInterruptedWithinNs = 30 * kSecond;

bool IgnoredHere(int signal) {
  struct sigaction action = {};
  sigaction(signal, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

}  // namespace

void Signal(const ProcessInfo& info, int signal) {
  if (const auto process = Process::Open(info.identity); process.ok()) process->Signal(signal);
}

std::vector<int> SignalRelay::MoreSignals(const WorkerOptions& options) {
  std::vector<int> signals = {SIGQUIT, SIGUSR1,   SIGUSR2, SIGWINCH,
                              SIGALRM, SIGVTALRM, SIGXCPU, SIGPWR};
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) signals.push_back(signal);
  if (options.no_preload) signals.push_back(SIGTSTP);
  return signals;
}

SignalRelay::SignalRelay(Supervision& with, CommandProcess& command, bool own_group)
    : with_(with), command_(command) {
  if (own_group) terminal_.emplace(command.pid());
}

void SignalRelay::PassOn(const StopSignals::Signal& signal) {
  const int number = signal.number;
  if (number == SIGTSTP) return terminal_ ? terminal_->SuspendBoth() : SuspendSelf(SIGTSTP);
  const bool to_group = signal.from_terminal || command_.GroupHasHad(number);
  // The terminal's signals are for a whole process group. The rest are the command's to pass on.
  std::vector<ProcessInfo> processes = command_.heads();
  if (number == SIGINT || signal.from_terminal) {
    std::set<pid_t> groups;
    for (const ProcessInfo& head : processes) groups.insert(getpgid(head.identity.pid));
    processes = command_.All();
    std::erase_if(processes, [&](const ProcessInfo& info) {
      return !groups.contains(getpgid(info.identity.pid));
    });
  }
  const bool delivered = to_group && !terminal_;
  std::vector<ProcessInfo> missed = delivered ? command_.heads() : processes;
  std::erase_if(missed, [&](const ProcessInfo& info) {
    const pid_t group = getpgid(info.identity.pid);
    // Once the command has ended, a hang-up is not for what it has detached from the terminal.
    return (delivered && group == getpgrp()) || (delivered && number == SIGHUP && command_.exit());
  });
  Send(number, missed);
  if (number == SIGTERM) {
    for (const ProcessInfo& info : processes) asked_.insert(info.identity.pid);
  } else if (AsksToEnd(number)) {
    passed_signal_ = number;
    passed_ns_ = NowNs();
  }
  // A shell starts its background jobs with SIGINT ignored, so `kill -INT` of one would be lost.
  if (number != SIGINT || to_group || !IgnoredHere(SIGINT)) return;
  std::vector<ProcessInfo> deaf = command_.heads();
  std::erase_if(deaf, [](const ProcessInfo& info) {
    return !DescribeProcess(info.identity.pid).value_or(info).Ignores(SIGINT);
  });
  Ask(deaf);
}

void SignalRelay::Ask(std::vector<ProcessInfo> processes) {
  std::erase_if(processes,
                [&](const ProcessInfo& info) { return !asked_.insert(info.identity.pid).second; });
  Send(SIGTERM, processes);
}

void SignalRelay::AskToStop() {
  Ask(command_.heads());
  // A suspended process would be killed with the signal still pending.
  if (with_.evictor.busy() || std::exchange(continued_, true)) return;
  for (const ProcessInfo& info : command_.All()) Signal(info, SIGCONT);
}

void SignalRelay::Tend() {
  TendTerminal();
  // Ctrl-C has ended the command, and what a shell has put in the background could not hear it.
  if (passed_signal_ == SIGINT && command_.exit() && !IgnoredHere(SIGINT) &&
      (Obeyed(std::nullopt) || passed_ns_ > command_.exited_ns())) {
    std::vector<ProcessInfo> deaf = command_.heads();
    std::erase_if(deaf, [](const ProcessInfo& info) { return !info.Ignores(SIGINT); });
    Ask(deaf);
  }
}

void SignalRelay::TendTerminal() {
  const int suspension = command_.TakeSuspension();
  // It has suspended itself, as an editor does, and the shell waits for this process to do the
  // same.
  if (const auto info = suspension == SIGTSTP ? DescribeProcess(command_.pid()) : std::nullopt;
      info && info->suspended && InForeground()) {
    SuspendSelf(SIGTSTP);
    terminal_ ? static_cast<void>(killpg(command_.pid(), SIGCONT)) : Signal(*info, SIGCONT);
    return;
  }
  if (!terminal_) return;
  if (suspension != 0) terminal_->Follow(suspension);
  if (!terminal_->lent() || NowNs() < terminal_checked_ns_ + 100 * kMillisecond) return;
  terminal_checked_ns_ = NowNs();
  if (command_.exit() || std::ranges::any_of(command_.All(), [&](const ProcessInfo& info) {
        return Endangers(SIGINT, info);
      }))
    terminal_->TakeBack();
}

bool SignalRelay::Endangers(int signal, const ProcessInfo& info) const {
  return with_.channel.under_mps() && signal != SIGWINCH && !info.Survives(signal) &&
         !with_.channel.Guards(info.identity.pid) && HasDriverLoaded(info.identity.pid);
}

// Where the signal would kill an MPS client on the spot, MPS ends that client's work first.
void SignalRelay::Send(int signal, const std::vector<ProcessInfo>& processes) {
  for (const ProcessInfo& listed : processes) {
    const std::optional<ProcessInfo> info = DescribeProcess(listed.identity.pid);
    if (!info || !Endangers(signal, *info)) {
      Signal(listed, signal);
      continue;
    }
    with_.evictor.Ask({listed.identity.pid}, [listed, signal](const absl::Status& disarmed) {
      if (disarmed.ok()) return Signal(listed, signal);
      Warn("process {} cannot be signalled safely: {}", listed.identity.pid, Message(disarmed));
    });
  }
}

// Programs that are told to end do so with any status: torchrun's is 1. A crash is still a failure.
bool SignalRelay::Obeyed(const std::optional<Stop>& stop) const {
  const ExitStatus& exit = *command_.exit();
  if (exit.signal != 0 && !AsksToEnd(exit.signal)) return false;
  const int64_t exited_ns = command_.exited_ns();
  if (stop && stop->began_ns <= exited_ns + kTickNs) return true;
  if (terminal_ && exit.signal == SIGINT) return true;  // While it had the terminal.
  if (passed_signal_ == 0) return false;
  if (exit.signal == passed_signal_ || exit.code == 128 + passed_signal_) return true;
  // SIGHUP often asks for a reload, and a failure after that is a failure.
  return passed_signal_ == SIGINT &&
         std::abs(exited_ns - passed_ns_) < std::min(with_.options.grace_ns, kInterruptedWithinNs);
}

}  // namespace gpulane
