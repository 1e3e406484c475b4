"""Starts and stops the processes of the GPU checks that are written in Python."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

PROGRAMS = Path(__file__).resolve().parent / "programs"
LIB = Path(shutil.which("gpuworker") or "gpuworker").resolve().parent.parent / "lib"
LOADS = LIB.parent / "share/gpulane/scenarios/programs"
SWITCH_TIMES: dict[str, str] = {}
os.environ["PYTHONPATH"] = os.pathsep.join([str(LIB / "python"), os.environ.get("PYTHONPATH", "")])
# So that being stopped unwinds, and stops what has been started.
signal.signal(signal.SIGTERM, signal.default_int_handler)


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.05)


class Process:
    """Runs until its `with` block ends. Its output goes to files, so that it never waits for us."""

    def __init__(self, command, **variables):
        self.command = [str(word) for word in command]
        self._out, self._err = tempfile.TemporaryFile(), tempfile.TemporaryFile()
        self.popen = subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=self._out,
            stderr=self._err,
            env={**os.environ, **variables},
        )

    def lines(self):
        return os.pread(self._out.fileno(), 1 << 26, 0).decode().split("\n")[:-1]

    def log(self):
        return os.pread(self._err.fileno(), 1 << 26, 0).decode(errors="replace")

    def await_lines(self, count):
        wait_for(lambda: len(self.lines()) >= count or self.popen.poll() is not None, self.command)
        assert len(self.lines()) >= count, f"{self.command} ended early: {self.log()[-1500:]}"
        return self.lines()

    def finish(self):
        self.popen.stdin.close()
        assert (
            self.popen.wait(180) == 0
        ), f"{self.command}: {self.popen.returncode}: {self.log()[-1500:]}"
        return self.lines()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.popen.stdin.close()
        self.popen.terminate()
        try:
            self.popen.wait(60)
        except subprocess.TimeoutExpired:
            self.popen.terminate()  # A parked worker that cannot be restored needs a second signal.
            self.popen.wait(60)
        self._out.close()
        self._err.close()


def gpuctl(*command, status=0):
    done = subprocess.run(["gpuctl", *command], capture_output=True, text=True, timeout=180)
    assert done.returncode == status, (command, done.returncode, done.stderr)
    return done.stdout


def ask(*command, status=0):
    return json.loads(gpuctl("--format", "json", *command, status=status))


def named(answer, name):
    return next((worker for worker in reversed(answer["workers"]) if worker["name"] == name), None)


def await_ready(process):
    """For a coordinator. Returns it."""
    wait_for(lambda: "ready at" in process.log() or process.popen.poll(), process.command)
    assert process.popen.poll() is None, process.log()
    return process


@contextlib.contextmanager
def coordinator(*options):
    with tempfile.TemporaryDirectory() as directory:
        os.environ["GPULANE_ADDRESS"] = f"unix:{directory}/socket"
        first = [] if "--device" in options else ["--device", "0"]
        command = ["gpucoordinator", *first, "--state-dir", directory, *options]
        # A node times a switch only once, and that takes seconds.
        for name, text in SWITCH_TIMES.items():
            Path(directory, name).write_text(text)
        with Process(command) as process:
            yield await_ready(process)
        SWITCH_TIMES.update({one.name: one.read_text() for one in Path(directory).glob("switch-*")})


def worker(name, options, command=(), **variables):
    """Returns once it has joined."""
    words = ["gpuworker", "--name", name, *options.split(), *(["--", *command] if command else [])]
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(Process(words, **variables))
        wait_for(lambda: f"{name} on " in process.log() or process.popen.poll() is not None, words)
        stack.pop_all()
    return process


def own_report(process):
    """Waits for a worker with --format json, and returns what it has printed of itself."""
    return json.loads("".join(process.finish()))["workers"][0]


def percentile(times, part):
    return sorted(times)[int(len(times) * part)]


def steps_per_second(trainer, begin_ns, end_ns):
    """For a program that prints the time at which each step ends."""
    ends = [ns for ns in map(int, trainer.lines()) if begin_ns <= ns <= end_ns]
    return (len(ends) - 1) * 1e9 / (ends[-1] - ends[0])


class NodeTest(unittest.TestCase):
    """What `keep` is given lasts until the end of the test."""

    def setUp(self):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.keep = stack.enter_context

    def list_a_second_gpu(self):
        """From now on, NVML lists the real GPU as the second of two."""
        folder = Path(self.keep(tempfile.TemporaryDirectory()))
        ctypes.CDLL("libnvidia-ml.so.1")
        real = next(
            word for word in Path("/proc/self/maps").read_text().split() if "nvidia-ml" in word
        )
        (folder / "libnvidia-ml-real.so").symlink_to(real)
        (folder / "libnvidia-ml.so.1").symlink_to(LIB / "libsecond_gpu.so")
        path = f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
        self.keep(mock.patch.dict(os.environ, LD_LIBRARY_PATH=path))
