"""The unmodified programs that the benchmarks run, and their own figures."""

import functools
import json
import sys
import time

from node import LOADS, Process, own_report, percentile, steps_per_second, worker

SMALL = "--class realtime --period 500us --arrivals jittered --format json"
NATIVE_SERVERS = ("wide", "small", "in", "out", "streams")
NATIVE_BULK = ("flat", "copy-in", "copy-out")


def serve(model):
    return [sys.executable, LOADS / "serve.py", model]


def train(model):
    if model in NATIVE_BULK:
        return ["gpu_timed_program", model]
    return [sys.executable, LOADS / "train.py", model]


def request(server, **arguments):
    """Asks serve.py for jobs."""
    answered = len(server.await_lines(1))
    server.popen.stdin.write(json.dumps(arguments).encode() + b"\n")
    server.popen.stdin.flush()
    return json.loads(server.await_lines(answered + 1)[-1])


def native_answer(program, skipped=0):
    """Waits for gpu_timed_program, and returns its figures in the form of serve.py's."""
    lines = program.finish()[skipped:]
    due, latencies = zip(*(map(int, line.split()) for line in lines), strict=True)
    return {"begin_ns": due[0], "end_ns": due[-1], "latencies_ns": latencies}


def built_in_small(jobs):
    """Runs it as a worker. Returns when that was, and the p99 from its own report."""
    with worker("small", f"{SMALL} --jobs {jobs}") as small:
        begin_ns = time.monotonic_ns()
        p99_us = own_report(small)["latency"]["p99_us"]
        return {"begin_ns": begin_ns, "end_ns": time.monotonic_ns(), "p99_us": p99_us}


def results(lines):
    """What repeatable.py has printed, without the times."""
    return [line.split()[1] for line in lines]


def summary(answer):
    """The median and the p99, in microseconds."""
    return tuple(percentile(answer["latencies_ns"], part) / 1e3 for part in (0.5, 0.99))


def warm(*trainers):
    """The card takes a few seconds to settle at its power limit."""
    for trainer in trainers:
        trainer.await_lines(5)
    time.sleep(2)


def rate_during(answer, trainers):
    return sum(steps_per_second(one, answer["begin_ns"], answer["end_ns"]) for one in trainers)


def rates(programs, seconds):
    for program in programs:
        program.await_lines(5)
    begin_ns = time.monotonic_ns()
    time.sleep(seconds)
    return [steps_per_second(program, begin_ns, time.monotonic_ns()) for program in programs]


@functools.cache
def training_alone(model):
    with Process(train(model)) as trainer:
        warm(trainer)
        return rates([trainer], 1 if model in NATIVE_BULK else 4)[0]


@functools.cache
def serving_alone(model, jobs):
    """For each share of the time that it is busy: what to ask for, and the median and p99."""
    if model in NATIVE_SERVERS:
        with Process(["gpu_timed_program", model, jobs]) as program:
            return {None: ({}, summary(native_answer(program)))}
    with Process(serve(model)) as server:
        # Another process's use of the GPU brings out the faster of its two speeds.
        server.await_lines(1)
        with Process(["gpu_timed_program", "wide", 3]) as other:
            other.finish()
        if model == "resnet":
            found = {None: ({}, summary(request(server, jobs=jobs)))}
        else:
            token_us, _ = summary(request(server, jobs=320, pause_us=0))
            found = {}
            for busy in (0.5, 0.95):
                pause = {"pause_us": 32 * token_us * (1 - busy) / busy}
                found[busy] = pause, summary(request(server, jobs=jobs, **pause))
        server.finish()
        return found
