#include "worker/supervisor/command/terminal.h"

#include <fcntl.h>

#include <csignal>

#include "common/abi/clock.h"

namespace gpulane {
namespace {

template <typename Body>
void WithSignalMask(int how, int signal, Body body) {
  sigset_t only;
  sigset_t before;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(how, &only, &before);
  body();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

UniqueFd OpenTerminal() { return UniqueFd(open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK)); }

}  // namespace

bool InForeground() { return tcgetpgrp(OpenTerminal().get()) == getpgrp(); }

void SuspendSelf(int signal) {
  WithSignalMask(SIG_UNBLOCK, signal, [&] { raise(signal); });
}

Terminal::Terminal(pid_t group) : group_(group), terminal_(OpenTerminal()) {}

void Terminal::GiveTo(pid_t group) const {
  WithSignalMask(SIG_BLOCK, SIGTTOU, [&] { tcsetpgrp(terminal_.get(), group); });
}

void Terminal::SuspendBoth() {
  TakeBack();
  killpg(group_, SIGTSTP);
  SuspendSelf(SIGTSTP);
  killpg(group_, SIGCONT);
}

void Terminal::Follow(int signal) {
  // Ctrl-Z has reached the command alone, and the shell waits for the rest of its job to stop.
  if (signal == SIGTSTP && lent_ns_ != 0) killpg(getpgrp(), SIGTSTP);
  if (signal != SIGTTIN && signal != SIGTTOU) return;
  if (!InForeground()) SuspendSelf(signal);
  if (InForeground()) {
    GiveTo(group_);
    lent_ns_ = NowNs();
  }
  killpg(group_, SIGCONT);
}

bool Terminal::lent() const { return lent_ns_ != 0 && NowNs() > lent_ns_ + 50 * kMillisecond; }

void Terminal::TakeBack() {
  if (std::exchange(lent_ns_, 0) != 0 && tcgetpgrp(terminal_.get()) == group_) GiveTo(getpgrp());
}

}  // namespace gpulane
