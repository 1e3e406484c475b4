"""What the tests of the installed product share."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPULANE_BUILD_DIR", ROOT / "build"))
VERSION = (ROOT / "VERSION").read_text().strip()
HAS_LIBRARY = (BUILD / "lib/libgpulane.so").exists()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Machine(unittest.TestCase):
    """Runs programs in a directory of the test's own, with their sockets and state there."""

    def setUp(self):
        self.stack = contextlib.ExitStack()
        self.addCleanup(self.stack.close)
        self.here = Path(self.stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.socket = self.here / "run/coordinator.sock"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("GPULANE_")}
        self.env |= {
            "GPULANE_RUNTIME_DIR": str(self.here / "run"),
            "XDG_STATE_HOME": str(self.here),
        }

    def use(self, prefix):
        self.env["PATH"] = f"{prefix}/bin:{os.environ['PATH']}"

    def call(self, *command, timeout=200):
        words = [str(word) for word in command]
        return subprocess.run(
            words, cwd=self.here, env=self.env, capture_output=True, text=True, timeout=timeout
        )

    def must(self, *command, timeout=200):
        done = self.call(*command, timeout=timeout)
        self.assertEqual(
            done.returncode, 0, f"{command}: {done.stdout[-2000:]}{done.stderr[-2000:]}"
        )
        return done.stdout

    def start(self, *command):
        """It is stopped at the end of the test. Its output is in a file named after it."""
        log = self.stack.enter_context(open(self.here / f"{Path(command[0]).name}.log", "a"))
        words = [str(word) for word in command]
        process = subprocess.Popen(words, cwd=self.here, env=self.env, stdout=log, stderr=log)
        self.stack.callback(process.wait, 60)
        self.stack.callback(process.terminate)
        return process

    def eventually(self, find):
        deadline = time.monotonic() + 60
        while not (found := find()):
            logs = "".join(path.read_text()[-1500:] for path in self.here.glob("*.log"))
            self.assertLess(time.monotonic(), deadline, logs)
            time.sleep(0.1)
        return found

    def ask(self, *command):
        return json.loads(self.must("gpuctl", "--format", "json", *command))

    def run_the_main_job(self, *options):
        self.start("gpucoordinator", "--device", "host", *options)
        self.start("gpuworker", "--class", "realtime", "--name", "camera", "--period", "5ms")
        self.start("gpuworker", "--class", "bulk", "--name", "train")
        self.eventually(self.socket.exists)
        self.eventually(lambda: sum(int(w["jobs"]) > 0 for w in self.ask("report")["workers"]) == 2)

    def jobs_marked_by(self, *command):
        self.must("gpuworker", "--class", "realtime", "--name", "own", "--", *command)
        return int(self.ask("report", "--worker", "own")["workers"][-1]["jobs"])

    def use_the_library_from_cmake(self, *options):
        self.must("cmake", "-S", ROOT / "tests/system/user", "-B", "user", "-GNinja", *options)
        self.must("cmake", "--build", "user")
        self.assertEqual(self.jobs_marked_by("user/user"), 3)
