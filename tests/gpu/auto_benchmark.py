"""Sets the auto policy against protect, while bulk changes and realtime goes quiet and returns."""

import json
import time

from node import coordinator, worker

SMALL = "--class realtime --period 500us --arrivals jittered --format json"
BULK = ("fma", "gemm", "copy")
SECONDS = 4


def summary(process):
    return json.loads("".join(process.finish()))["workers"][0]


def bulk_rate(workload, seconds):
    options = f"--class bulk --workload {workload} --duration {seconds}s --format json"
    with worker(workload, options) as process:
        return summary(process)["jobs_per_second"]


def measure(policy, deadline_us, alone):
    options = f"{SMALL} --deadline {deadline_us:.1f}us --active 10s --quiet 3s"
    with coordinator("--policy", policy) as node:
        idle = bulk_rate("fma", 1) / alone["fma"]
        with worker("small", options) as realtime:
            time.sleep(1)
            kept = {workload: bulk_rate(workload, SECONDS) / alone[workload] for workload in BULK}
            realtime.popen.terminate()
            report = summary(realtime)
        due = int(report["jobs"]) + int(report["dropped"])
        each = ", ".join(f"{workload} {part:.1%}" for workload, part in kept.items())
        print(
            f"{policy:8} {1 - int(report['deadline_misses']) / due:.2%} of {due} deadlines met; "
            f"bulk kept {sum(kept.values()) / len(kept):.1%} ({each}); with no realtime {idle:.1%}"
        )
        print(*(line for line in node.log().splitlines() if ", auto " in line), sep="\n")


def main():
    with coordinator("--policy", "timeslice"):
        with worker("small", f"{SMALL} --jobs 3000") as process:
            p99_us = summary(process)["latency"]["p99_us"]
        alone = {workload: bulk_rate(workload, 1) for workload in BULK}
    print(f"p99 alone {p99_us:.1f} us, so the deadline is {2 * p99_us:.1f} us")
    for policy in ("auto", "protect"):
        measure(policy, 2 * p99_us, alone)


if __name__ == "__main__":
    main()
