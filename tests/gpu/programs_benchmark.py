"""Measures unmodified programs side by side, against each alone without MPS or gpulane.

Latency and throughput are the programs' own figures, not gpulane's, except in small-transformer.
"""

import argparse
import collections
import contextlib
import fnmatch
import json
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from loads import (
    NATIVE_SERVERS,
    built_in_small,
    native_answer,
    rate_during,
    request,
    serve,
    serving_alone,
    summary,
    train,
    training_alone,
    warm,
)
from node import ask, coordinator, named, worker


class Result(NamedTuple):
    ratio: float  # Of the p99 to the p99 alone.
    p99_us: float
    added_us: float
    kept: float  # Percent of bulk's throughput.


@dataclass
class Row:
    server: str
    bulk: str
    options: str = ""  # For the server's gpuworker.
    asked: dict = field(default_factory=dict)  # Of serve.py.
    busy: float | None = None
    copies: int = 1  # Of the bulk program.
    settings: str = ""  # For the coordinator.
    policies: tuple = ("protect",)


WARM_UP = 100  # Jobs of a native program.
UNPROTECTED = ("timeslice", "mps")
COMPARED = {"policies": (*UNPROTECTED, "protect")}
# A server that is this late is 64 jobs behind, where a built-in one drops jobs. Its p99 would tell
# only how long the run was.
GIVE_UP = {"resnet": {"give_up_ms": 640}}
ANNOUNCED = {"asked": {"announce": True}, "settings": "--headroom 0"}
ROWS = {
    "resnet-transformer": Row("resnet", "transformer", **COMPARED),
    "resnet-captured": Row("resnet", "captured-transformer", **COMPARED),
    "resnet-long": Row("resnet", "long-transformer", **COMPARED),
    "resnet-two": Row("resnet", "transformer", copies=2, **COMPARED),
    "decode-50": Row("decoder", "transformer", busy=0.5, **COMPARED),
    "native-in": Row("in", "copy-in", **COMPARED),
    "native-out": Row("out", "copy-out", **COMPARED),
    "native-small": Row("small", "products", **COMPARED),
    "native-wide": Row("wide", "products", "--preempt on"),
    "streams-on": Row("streams", "products", "--preempt on"),
    "streams-off": Row("streams", "products", "--preempt off"),
    "resnet-off": Row("resnet", "transformer", "--preempt off"),
    "resnet-isolated": Row("resnet", "transformer", policies=("isolated",)),
    "announced-transformer": Row("resnet", "transformer", "--notice on", **ANNOUNCED),
    "announced-resnet": Row("resnet", "resnet", "--notice on", **ANNOUNCED),
    "anchored-transformer": Row("resnet", "transformer", "--notice on --anchor 8", **ANNOUNCED),
    "anchored-resnet": Row("resnet", "resnet", "--notice on --anchor 8", **ANNOUNCED),
    "decode-95": Row("decoder", "transformer", "--reserve 64sm", busy=0.95),
}
# What the default policy aims to hold: a figure of Result, the most that it may be, and bulk kept.
TARGETS = {
    "resnet-transformer": ("ratio", 1.4, 88),
    "resnet-captured": ("ratio", 1.4, 88),
    "resnet-long": ("ratio", 1.4, 88),
    "resnet-two": ("ratio", 1.5, 85),
    "decode-50": ("added_us", 330, 45),
    "native-in": ("p99_us", 80, 96),
    "native-small": ("p99_us", 39, 96),
}


def run(row, policy, jobs, asked):
    """Returns the server's answer, and bulk's steps a second meanwhile."""
    options = f"--class realtime {row.options}"
    with contextlib.ExitStack() as stack:
        keep = stack.enter_context
        keep(coordinator("--policy", policy, *row.settings.split()))
        native = row.server in NATIVE_SERVERS
        server = None if native else keep(worker("realtime", options, serve(row.server)))
        trainers = [
            keep(worker(f"bulk-{i}", "--class bulk", train(row.bulk))) for i in range(row.copies)
        ]
        warm(*trainers)
        if native:
            command = ["gpu_timed_program", row.server, WARM_UP + jobs]
            answer = native_answer(keep(worker("realtime", options, command)), skipped=WARM_UP)
        else:
            # Long enough for gpulane to have measured how busy it is.
            request(server, jobs=1600 if row.busy and policy not in UNPROTECTED else 20, **asked)
            answer = request(server, jobs=jobs, **asked, **GIVE_UP.get(row.server, {}))
        time.sleep(0.1)
        return answer, rate_during(answer, trainers), named(ask("report"), "realtime")


def measure(name, row, policy, jobs):
    """Returns None if the server could not keep up."""
    pause, alone = serving_alone(row.server, jobs)[row.busy]
    rate_alone = training_alone(row.bulk)
    answer, rate, report = run(row, policy, jobs, row.asked | pause)
    if (served := len(answer["latencies_ns"])) < jobs:
        print(f"{name:22} {policy:10} could not keep up; stopped after {served} jobs", flush=True)
        assert policy in UNPROTECTED, "the server could not keep up"
        return None
    shared = summary(answer)
    delay = report.get("queue_delay", {})
    waited = delay.get("p99_us", f"at most {delay.get('p99_at_most_us')}")
    print(
        f"{name:22} {policy:10} p50 {alone[0]:6.1f} -> {shared[0]:6.1f} us, p99 {alone[1]:6.1f} -> "
        f"{shared[1]:6.1f} us: {shared[1] / alone[1]:.3f}x, {rate / rate_alone:6.1%} of "
        f"{rate_alone:.2f} steps/s. Reported p99 wait: {waited}",
        flush=True,
    )
    return Result(shared[1] / alone[1], shared[1], shared[1] - alone[1], 100 * rate / rate_alone)


def spread(values, digits):
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def summarise(name, policy, runs):
    if None in runs:
        return f"{name:22} {policy:10} could not keep up in {runs.count(None)} of {len(runs)} runs"
    found = dict(zip(Result._fields, zip(*runs, strict=True), strict=True))
    line = f"{name:22} {policy:10} {spread(found['ratio'], 2)} / {spread(found['kept'], 1)}"
    line += f"; p99 {spread(found['p99_us'], 1)} us"
    if policy == "protect" and name in TARGETS:
        figure, most, least_kept = TARGETS[name]
        value = statistics.median(found[figure])
        met = value <= most and statistics.median(found["kept"]) >= least_kept
        line += f"; {figure} {value:.2f} for {most} / {least_kept}: {'met' if met else 'MISSED'}"
    return line


def launch_cost():
    """Under gpulane it is an MPS client, so --no-preload is the baseline for the library."""
    ways = ("realtime --no-preload", "realtime", "bulk")
    with coordinator(), worker("holder", "--class realtime --gate on --period 1s --cpus 0"):
        for program in ("gpu_plain_program", "gpu_per_thread_program"):
            runs = {way: [] for way in ways}
            for way in ways * 5:
                with worker("cost", f"--class {way}", [program, "cost"]) as process:
                    runs[way].append(json.loads(process.finish()[-1]))
            for way, found in runs.items():
                costs = {key: statistics.median(run[key] for run in found) for key in found[0]}
                each = [run["launch_us"] for run in found]
                print(f"{program:22} {way:22} {costs} of {each}", flush=True)


def small_beside_training():
    """The realtime side is built in, so its latency is gpulane's own figure."""
    rate_alone = training_alone("transformer")
    with coordinator("--policy", "timeslice"):
        alone = built_in_small(8000)["p99_us"]
    with coordinator(), worker("bulk", "--class bulk", train("transformer")) as trainer:
        warm(trainer)
        shared = built_in_small(8000)
        kept = rate_during(shared, [trainer]) / rate_alone
    print(
        f"small-transformer      protect    p99 {alone:6.1f} -> {shared['p99_us']:6.1f} us: "
        f"{shared['p99_us'] / alone:.3f}x, {kept:6.1%} of {rate_alone:.2f} steps/s",
        flush=True,
    )


# Rows that have a method of their own, and run once.
OTHER_ROWS = {"launch": launch_cost, "small-transformer": small_beside_training}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help=f"of {', '.join(OTHER_ROWS | ROWS)}")
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--policies", type=lambda text: text.split(","), help="for every row")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()

    def wanted(name):
        return any(fnmatch.fnmatch(name, pattern) for pattern in arguments.rows)

    for name in filter(wanted, OTHER_ROWS):
        OTHER_ROWS[name]()
    results = collections.defaultdict(list)
    failures = []
    # Each round has its own baselines, and begins with another policy.
    for round_number in range(arguments.repeats):
        serving_alone.cache_clear()
        training_alone.cache_clear()
        for name in filter(wanted, ROWS):
            policies = collections.deque(arguments.policies or ROWS[name].policies)
            policies.rotate(-round_number)
            for policy in policies:
                try:
                    result = measure(name, ROWS[name], policy, arguments.jobs)
                    results[name, policy].append(result)
                except (AssertionError, TimeoutError, subprocess.TimeoutExpired) as error:
                    failures.append(f"{name} under {policy} has no figure: {error!r}")
    print("\nMedians and ranges: p99 over p99 alone / percent of bulk kept")
    for (name, policy), runs in results.items():
        print(summarise(name, policy, runs))
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
