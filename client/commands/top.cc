#include "client/render/top.h"

#include <sys/ioctl.h>
#include <termios.h>

#include "client/commands/command.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/os/environment.h"
#include "common/os/wait.h"

namespace gpulane {
namespace {

// The terminal's other screen, with keys read as they are pressed. Puts all back when destroyed.
class FullScreen {
 public:
  FullScreen() : keys_(tcgetattr(STDIN_FILENO, &before_) == 0) {
    termios raw = before_;
    raw.c_lflag &= ~(ICANON | ECHO);
    raw.c_cc[VSUSP] = _POSIX_VDISABLE;
    if (keys_) tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    Print("\x1b[?1049h\x1b[?25l\x1b[?7l").IgnoreError();
  }
  FullScreen(const FullScreen&) = delete;
  FullScreen& operator=(const FullScreen&) = delete;
  ~FullScreen() {
    Print("\x1b[?7h\x1b[?25h\x1b[?1049l").IgnoreError();
    if (keys_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &before_);
  }

  int keys_fd() const { return keys_ ? STDIN_FILENO : -1; }

  bool AskedToQuit() const {
    char key = 0;
    return WaitReadable({keys_fd()}, 0) &&
           (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q');
  }

  static absl::Status Draw(const TopView& view) {
    winsize size = {};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0)
      size = {.ws_row = 24, .ws_col = 80};
    std::vector<std::string> lines = TopLines(view, size.ws_col, size.ws_row);
    lines.resize(size.ws_row);
    return Print("\x1b[H\x1b[K" + Join(lines, "\r\n\x1b[K"));
  }

 private:
  termios before_ = {};
  const bool keys_;
};

absl::Status Refresh(const Connection& connection, TopView& view) {
  v1::GetReportRequest recent;
  recent.set_since(view.window);
  v1::GetEventsRequest latest;
  latest.set_limit(20);
  ASSIGN_OR_RETURN(view.status, connection.GetStatus());
  ASSIGN_OR_RETURN(view.report, connection.GetReport(recent));
  ASSIGN_OR_RETURN(view.events, connection.GetEvents(latest));
  return absl::OkStatus();
}

absl::Status Watch(const Invocation& invocation, TopView view) {
  const StopSignals signals({SIGWINCH, SIGQUIT});
  ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
  RETURN_IF_ERROR(Refresh(connection, view));
  if (isatty(STDOUT_FILENO) == 0 || Variable("TERM") == "dumb")
    return Print(Join(TopLines(view, 160, 1000), "\n") + "\n");

  const FullScreen screen;
  for (int64_t due_ns = NowNs() + kSecond;;) {
    RETURN_IF_ERROR(FullScreen::Draw(view));
    WaitReadable({signals.fd(), screen.keys_fd()}, std::max<int64_t>(0, due_ns - NowNs()));
    const std::optional<StopSignals::Signal> signal = signals.Take();
    if ((signal && signal->number != SIGWINCH) || screen.AskedToQuit()) return absl::OkStatus();
    if (NowNs() < due_ns) continue;
    view.trouble = Message(Refresh(connection, view));
    due_ns = NowNs() + kSecond;
  }
}

}  // namespace

void AddTop(const Flags& gpuctl, std::vector<Command>& commands) {
  const Flags flags = gpuctl.Command("top", "Watch GPUs, grants, latency and misses; q quits",
                                     "  gpuctl top --since 1m");
  const auto view = std::make_shared<TopView>();
  flags.Add("--since", "TIME", "The recent past that the figures cover (default 5s)",
            [view](const std::string& text) {
              view->window = Trim(text);
              return ParsePositiveTimeNs(text).status();
            });
  commands.push_back({flags,
                      [view](const Invocation& invocation) { return Watch(invocation, *view); },
                      /*local=*/false,
                      {Format::kTable}});
}

}  // namespace gpulane
