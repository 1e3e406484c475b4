"""Measures graphs, resident kernels, teams of streams, ways of waiting, pipelines and calibration.

Every worker checks its first and last result, so this also tests each of them.
"""

import argparse
import fnmatch
import subprocess
import sys
import time
import traceback

from node import ask, coordinator, own_report, worker


def run(options):
    with worker("job", f"--format json --warmup 200ms {options}") as process:
        return own_report(process)


def times(report):
    latency = report["latency"]
    return (
        f"p50 {latency['p50_us']:6.1f} p99 {latency['p99_us']:6.1f} us, run "
        f"{report['run_time']['p50_us']:6.1f}, submit {report['submit_us']:5.1f}, "
        f"{report['cpu_cores']:4.0%} of a core"
    )


def evaluate(realtime, seconds):
    """Returns the realtime worker's report alone, and beside gemm; and bulk kept."""
    found = ask(
        *("evaluate", "--device", "0", "--policies", "protect", "--duration", f"{seconds}s"),
        *("--realtime", realtime, "--bulk", "gemm"),
    )
    result = found["results"][0]
    return found["baselines"][0], result["workers"][0], result["bulk_kept"]


def calibrate():
    began = time.monotonic()
    subprocess.run(["gpuctl", "calibrate"], check=True)
    print(f"That took {time.monotonic() - began:.0f} s.")


def resident():
    small = "small --period 500us --arrivals jittered"
    for way in ("stream", "resident --reserve 4sm"):
        alone, shared, kept = evaluate(f"{small} --launch {way}", 2)
        print(
            f"{way}\n  alone:       {times(alone)}\n  beside gemm: {times(shared)}; kept {kept:.1%}"
        )


def graphs():
    for workload in ("phase", "solve", "small"):
        for way in ("stream", "graph"):
            report = run(
                f"--class realtime --workload {workload} --launch {way} --period 400us --jobs 2500"
            )
            print(f"{workload} {way:6}: {times(report)}, CPU {report['cpu_reference_us']:.1f} us")


def deadline():
    alone, shared, kept = evaluate("phase --launch graph --period 5kHz", 10)
    for name, report in (("alone", alone), ("beside gemm", shared)):
        print(
            f"{name}: {times(report)}, missed {report['deadline_misses']} of {report['jobs']}, "
            f"at most {report['latency']['max_us']:.0f} us"
        )
    print(f"bulk kept {kept:.1%}")


def streams():
    team = "--streams 6 --iterations 50000 --copy engine"
    for options, name in (("", "one stream"), (team, "six streams")):
        for wait in ("spin", "yield", "block"):
            report = run(f"--class realtime --period 700us --jobs 2000 --wait {wait} {options}")
            print(
                f"{name}, {wait:5}: {times(report)}, {report['concurrent_kernels']:.1f} kernels at "
                f"once, {report['copy_overlap']:.0%} of copying overlapped"
            )


def pipeline():
    for way in (
        "--chunks 1",
        "--host-memory pageable",
        "--host-memory pinned",
        "--host-memory pinned --launch graph",
        "--copy kernel",
        "--copy fused",
    ):
        report = run(f"--class bulk --workload pipeline --duration 300ms {way}")
        print(f"{way:36} {1e3 / report['jobs_per_second']:6.2f} ms a job")


def example():
    with worker("example", "--class realtime", ["resident_loop"]) as process:
        print(*process.finish(), sep="\n")


def main():
    parts = [calibrate, resident, graphs, deadline, streams, pipeline, example]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["*"], help=", ".join(part.__name__ for part in parts)
    )
    patterns = parser.parse_args().parts
    failed = []
    with coordinator():
        for part in parts:
            if not any(fnmatch.fnmatch(part.__name__, pattern) for pattern in patterns):
                continue
            print(f"\n-- {part.__name__}", flush=True)
            try:
                part()
            except (AssertionError, subprocess.SubprocessError):
                traceback.print_exc(limit=0)
                failed.append(part.__name__)
    sys.exit(f"These failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
