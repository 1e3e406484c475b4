"""Checks a trace against the Trace Event format's rules, and lists what is on its tracks."""

import json
import sys
from decimal import Decimal

with open(sys.argv[1]) as file:
    events = json.load(file, parse_float=Decimal)["traceEvents"]
processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
ends, found = {}, set()
for event in sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["ts"], e["dur"])):
    assert event["dur"] >= 0 and event["ts"] >= ends.get(event["tid"], 0), event
    ends[event["tid"]] = event["ts"] + event["dur"]
    worker = processes[event["pid"]].split(" (")[0]
    found.add(f"{worker}: {tracks[event['tid']]}: {event['name']}")
print("\n".join(sorted(found)))
