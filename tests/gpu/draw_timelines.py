"""Records a trace under each mechanism, and draws it as an SVG file in the folder given."""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from node import coordinator, gpuctl, worker

Event = dict[str, Any]


@dataclass
class Case:
    policy: str
    workers: dict[str, str]  # gpuworker's options, by name.
    span_ms: float = 12


SMALL = {"realtime": "--class realtime --period 3ms", "bulk": "--class bulk"}
WIDE = SMALL | {"realtime": "--class realtime --period 3ms --workload wide"}
CASES = {
    "unprotected": Case("timeslice", SMALL),
    "reserved": Case("reserve", SMALL),
    "gate": Case("gate", WIDE),
    "preemption": Case("preempt", WIDE | {"realtime": WIDE["realtime"] + " --notice off"}),
    "weights": Case(
        "protect", {"weight 3": "--class bulk --weight 3", "weight 1": "--class bulk"}, 1000
    ),
}
COLOURS = {
    "running": "#0072b2",
    "waiting": "#d55e00",
    "gate closed": "#999999",
    "in flight": "#56b4e9",
}
LEFT, WIDTH, ROW = 90, 660, 26


def record(case: Case) -> Any:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        stack.enter_context(coordinator("--policy", case.policy))
        for name, options in case.workers.items():
            stack.enter_context(worker(name, options))
        time.sleep(4)
        gpuctl("trace", "--output", f"{folder}/trace.json")
        return json.loads(Path(folder, "trace.json").read_text())


def bars(events: list[Event], realtime: bool) -> Iterator[tuple[str, float, float]]:
    """Each bar's kind, start and length, in microseconds. Later ones are drawn on top."""
    for kind, name in (("gate closed", "hold"), ("waiting", "job"), ("running", "run")):
        for event in events:
            if event["ph"] == "X" and event["name"] == name and (realtime or name == "run"):
                # A trace has a bulk kernel's start and end, but not when it was interrupted.
                yield kind if realtime else "in flight", event["ts"], event["dur"]


def draw(case: Case, trace: Any) -> str:
    events = trace["traceEvents"]
    pids = {
        e["args"]["name"].split(" (")[0]: e["pid"] for e in events if e["name"] == "process_name"
    }
    # A fixed stretch from the middle, so that nobody picks a flattering one.
    begin_us, span_us = 500_000, case.span_ms * 1000
    shapes, kinds = [], set()
    for row, (name, options) in enumerate(case.workers.items()):
        top = 8 + row * ROW
        shapes.append(f'<text x="8" y="{top + 14}">{name}</text>')
        own = [event for event in events if event["pid"] == pids[name]]
        for kind, start, length in bars(own, "realtime" in options):
            left = max(start - begin_us, 0) / span_us * WIDTH
            right = min(start + length - begin_us, span_us) / span_us * WIDTH
            if right > left:
                kinds.add(kind)
                width = max(right - left - 0.5, 1)
                shapes.append(
                    f'<rect x="{LEFT + left:.1f}" y="{top}" width="{width:.1f}"'
                    f' height="18" fill="{COLOURS[kind]}"/>'
                )
    bottom = 8 + len(case.workers) * ROW
    for step in range(5):
        shapes.append(
            f'<text x="{LEFT + WIDTH * step / 4}" y="{bottom + 8}" text-anchor="middle">'
            f"{case.span_ms * step / 4:g} ms</text>"
        )
    for place, kind in enumerate(kind for kind in COLOURS if kind in kinds):
        x = LEFT + 110 * place
        shapes.append(f'<text x="{x}" y="{bottom + 28}" fill="{COLOURS[kind]}">■ {kind}</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{bottom + 36}" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )


def main() -> None:
    for name, case in CASES.items():
        Path(sys.argv[1], f"timeline-{name}.svg").write_text(draw(case, record(case)))


if __name__ == "__main__":
    main()
