"""Sets `gpuctl tune` against a full sweep, checks its config afresh, and tunes the PyTorch pair."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from loads import built_in_small
from node import ask, coordinator, worker

TARGET_US = 60
PAIR = """duration = "1.05s"
[[realtime]]
workload = "small"
period = "500us"
arrivals = "jittered"
[[bulk]]
workload = "gemm"
"""
SWEEP = '[sweep]\nreserve = ["2sm", "4sm", "8sm", "16sm", "32sm"]\n'


def tune(scenario, target_us, *options):
    began = time.monotonic()
    command = ["gpuctl", "tune", scenario, "--device", "0", "--p99", f"{target_us}us", *options]
    tuning = json.loads(subprocess.run([*command, "--format=json"], stdout=subprocess.PIPE).stdout)
    runs = len(tuning["trials"]["results"])
    print(f"{runs} runs in {time.monotonic() - began:.0f} s. {tuning['conclusion']}")
    assert tuning["met"]


def small(directory):
    pair, sweep, config = (directory / f"{name}.toml" for name in ("pair", "sweep", "config"))
    pair.write_text(PAIR)
    sweep.write_text(PAIR + SWEEP)
    tune(pair, TARGET_US, "--output", config)

    with coordinator("--config", config), worker("bulk", "--class bulk") as bulk:
        time.sleep(2)
        p99_us = built_in_small(4000)["p99_us"]
        assert bulk.popen.poll() is None, bulk.log()
    print(f"Under that config: p99 {p99_us:.1f} us")

    swept = [(pair, "timeslice,mps,priority,gate,isolated"), (sweep, "reserve,pool,protect")]
    results = [
        result
        for file, policies in swept
        for result in ask("evaluate", file, "--device", "0", "--policies", policies)["results"]
    ]
    best = max((r for r in results if r["p99_us"] <= TARGET_US), key=lambda r: r["bulk_kept"])
    print(f"Best of {len(results)}: {best['policy']} {best['settings']}, {best['bulk_kept']:.1%}")


if __name__ == "__main__":
    parts = sys.argv[1:] or ["small", "pytorch"]
    if "small" in parts:
        with tempfile.TemporaryDirectory() as name:
            small(Path(name))
    if "pytorch" in parts:
        tune("pytorch", 1800)
