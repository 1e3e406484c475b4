"""Sets the auto policy against protect, while bulk changes and realtime goes quiet and returns."""

import time

from loads import SMALL
from node import ask, coordinator, named, own_report, worker

BULK = ("fma", "gemm", "copy")
# Realtime's cycle is as long as each bulk's turn, so that it goes quiet and returns beside each.
CYCLE = "--active 5s --quiet 2s"
TURN_SECONDS = 6
ALONE_SECONDS = 2


def bulk_rate(workload, seconds):
    options = f"--class bulk --workload {workload} --duration {seconds}s --format json"
    with worker(workload, options) as process:
        return own_report(process)["jobs_per_second"]


def bulk_rates(policy):
    with coordinator("--policy", policy):
        return {name: bulk_rate(name, ALONE_SECONDS) for name in BULK}


def show_kept(rates, alone):
    kept = {name: rates[name] / alone[name] for name in BULK}
    each = ", ".join(f"{workload} {part:.1%}" for workload, part in kept.items())
    return f"bulk kept {sum(kept.values()) / len(kept):.1%} ({each})"


def measure(policy, deadline_us, alone):
    with coordinator("--policy", policy) as node:
        rates, missed = {}, {}
        with worker("small", f"{SMALL} --deadline {deadline_us:.1f}us {CYCLE}") as realtime:
            time.sleep(1)
            for name in BULK:
                rates[name] = bulk_rate(name, TURN_SECONDS)
                missed[name] = int(named(ask("report"), "small")["deadline_misses"])
            realtime.popen.terminate()
            report = own_report(realtime)
        due = int(report["jobs"]) + int(report["dropped"])
        print(
            f"{policy:8} {1 - int(report['deadline_misses']) / due:.2%} of {due} deadlines met; "
            f"{show_kept(rates, alone)}; missed by the end of each: {missed}"
        )
        print(*(line for line in node.log().splitlines() if ", auto " in line), sep="\n")


def main():
    with coordinator("--policy", "timeslice"), worker("small", f"{SMALL} --jobs 3000") as process:
        p99_us = own_report(process)["latency"]["p99_us"]
    # Copies vary by some points from one moment to the next, so the baseline is on both sides.
    before, unopposed, after = map(bulk_rates, ("timeslice", "auto", "timeslice"))
    alone = {name: (before[name] + after[name]) / 2 for name in BULK}
    print(f"the second baseline against the first: {show_kept(after, before)}")
    print(f"auto with no realtime worker: {show_kept(unopposed, alone)}")
    print(f"p99 alone {p99_us:.1f} us, so the deadline is {2 * p99_us:.1f} us")
    for policy in ("auto", "protect"):
        measure(policy, 2 * p99_us, alone)


if __name__ == "__main__":
    main()
