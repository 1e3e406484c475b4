"""Checks that includes point one way, and that no class is spread over several source files."""

import re
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# A folder, or a file at the top, may include those before it, and anything in common/.
LAYERS = {
    "common": "abi base os wire cli gate gpu reports",
    "server": "policy store mechanisms devices workers policy_switch node experiment rpc fleet "
    "options main",
    "worker": "include driver agent library preload runtime workloads calibrate job supervisor",
    "client": "connection scenario analysis result_file render experiment doctor commands main",
}
INCLUDE = re.compile(r'^#include "((?:common|server|worker|client|tests)/[^"]+)"', re.MULTILINE)
METHOD = re.compile(r"^(?:\w[^(=\n]* )?[*&]?([A-Z]\w*)::~?\w+\(", re.MULTILINE)


def place(path: str) -> tuple[str, int]:
    """Its top folder, and its position among that folder's layers; -1 if it has none."""
    top, layer = re.split(r"[/.]", path)[:2]
    order = LAYERS.get(top, "").split()
    return top, order.index(layer) if layer in order else -1


def faults() -> list[str]:
    found = []
    homes = defaultdict(set)
    for file in sorted(path for top in LAYERS for path in (ROOT / top).rglob("*")):
        if file.suffix not in (".h", ".hpp", ".cc", ".cu", ".cuh"):
            continue
        name, text = str(file.relative_to(ROOT)), file.read_text()
        top, layer = place(name)
        if layer < 0:
            found.append(f"{name} is in no layer; add its folder to scripts/layers.py")
        for header in INCLUDE.findall(text):
            its_top, its_layer = place(header)
            if its_layer > layer if its_top == top else its_top != "common":
                found.append(f"{name} may not include {header}; see scripts/layers.py")
        for owner in METHOD.findall(text) if file.suffix == ".cc" else []:
            homes[top, owner].add(name)
    for (_, owner), files in homes.items():
        if len(files) > 1:
            found.append(f"{owner} is spread over {', '.join(sorted(files))}; split the class")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
