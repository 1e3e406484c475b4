"""Kills and restarts the coordinator under load, and stops a command that ignores SIGTERM.

Runs with and without kills alternate, and each realtime worker's figures are its own.
"""

import statistics
import time

from loads import SMALL
from node import Process, ask, await_ready, coordinator, named, own_report, wait_for, worker

JOBS = 8000
REALTIME = f"{SMALL} --jobs {JOBS}"
# The shell ignores SIGTERM, and so its child does.
STUBBORN = ["sh", "-c", "trap '' TERM; exec gpu_plain_program busy"]


def restart(process):
    """Returns the successor."""
    process.popen.kill()
    process.popen.wait()
    time.sleep(0.3)
    return await_ready(Process(process.command))


def finish(name, process):
    """Returns its p99, once the coordinator's report has been found to agree with its own."""
    own = own_report(process)
    wait_for(lambda: named(ask("status"), name) is None, "its end", 10)
    report = named(ask("report"), name)
    assert int(own["jobs"]) == JOBS and report["latency"] == own["latency"], (own, report)
    assert int(report["lost_records"]) == int(report["dropped"]) == 0, report
    return own["latency"]["p99_us"], report["not_in_force"]


def main():
    with coordinator("--policy", "timeslice"), worker("alone", REALTIME) as realtime:
        alone, _ = finish("alone", realtime)
    print(f"alone: p99 {alone:.1f} us")

    with coordinator() as first:
        current = first
        try:
            with worker("bulk", "--class bulk") as bulk:
                job = named(ask("status"), "bulk")["job_pid"]
                # The first realtime worker joins a coordinator that did not admit this bulk.
                current = restart(current)
                p99s = {0: [], 3: []}
                for number, kills in enumerate([0, 3] * 3):
                    name = f"realtime-{number}"
                    with worker(name, REALTIME) as realtime:
                        for _ in range(kills):
                            time.sleep(0.5)
                            current = restart(current)
                        assert realtime.popen.poll() is None, "the kills came too late"
                        p99, lapses = finish(name, realtime)
                    p99s[kills].append(p99)
                    print(f"{kills} kills: p99 {p99:.1f} us, no job lost {lapses or ''}")
                calm, killed = (statistics.median(p99s[kills]) for kills in (0, 3))
                print(f"median p99 with kills: {killed / calm:.3f}x that without")
                assert named(ask("status"), "bulk")["job_pid"] == job and bulk.popen.poll() is None

            with worker("stubborn", "--class bulk --grace 1s", STUBBORN) as stubborn:
                stubborn.await_lines(1)
                with worker("neighbour", REALTIME) as realtime:
                    failure = ask("stop", "stubborn", status=1)["workers"][0]["failure"]
                    assert "was terminated" in failure and realtime.popen.poll() is None, failure
                    own = own_report(realtime)
                print(
                    f"beside a stop: {own['jobs']} jobs, {own['dropped']} dropped, "
                    f"{own['restarts']} restarts, at most {own['latency']['max_us']:.0f} us"
                )
                assert int(own["jobs"]) + int(own["dropped"]) == JOBS and own["restarts"] == 0
        finally:
            if current.popen.poll() is not None:
                current = await_ready(Process(current.command))
            ask("shutdown")
            current.popen.wait(60)


if __name__ == "__main__":
    main()
