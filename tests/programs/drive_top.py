"""Runs `gpuctl top` in a terminal, resizes that, and quits."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios

ours, theirs = pty.openpty()
settings = termios.tcgetattr(theirs)


def resize(columns):
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))


def read_until(enough):
    seen = ""
    while not enough(seen):
        assert select.select([ours], [], [], 60)[0] and len(seen) < 200_000, seen
        seen += os.read(ours, 1 << 16).decode(errors="replace")
    return seen


resize(80)
command = [sys.argv[1], "top"]
top = subprocess.Popen(command, stdin=theirs, stdout=theirs, env={**os.environ, "TERM": "xterm"})
try:
    assert "WORKLOAD" not in read_until(lambda seen: "camera" in seen)
    resize(130)
    top.send_signal(signal.SIGWINCH)
    read_until(lambda seen: "WORKLOAD" in seen)
    os.write(ours, b"q")
    read_until(lambda seen: seen.endswith("\x1b[?1049l"))
    assert top.wait(60) == 0
    assert termios.tcgetattr(theirs) == settings
finally:
    top.kill()
