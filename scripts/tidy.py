"""Runs clang-tidy on every C++ and CUDA source, skipping those whose content has passed before.

Usage: tidy.py BUILD_DIRECTORY CACHE_DIRECTORY
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-19"
# Deprecations are left to the compiler: clang finds one in libstdc++ 12's stable_sort.
WARNINGS = ["-Wthread-safety", "-Wno-deprecated-declarations"]
# clang cannot parse every toolkit's headers, so kernels get a few declarations in their place.
CUDA_FLAGS = ["-xcuda", "--cuda-device-only", "-nocudainc", "-nocudalib", "-std=c++17"]
CUDA_FLAGS += ["--cuda-path=/nonexistent", "-Wall", "-Wextra"]
CUDA_FLAGS += ["-fgpu-rdc", f"-I{ROOT}/worker/include"]
CUDA_FLAGS += ["-include", str(ROOT / "scripts/tidy_cuda.h")]
# These stand in for the driver, and their sources define names that clash.
READ_APART = {"gpulane-preload", "fake_cuda"}
# Each of these libraries is read with a program that links it, and with that program's flags.
READ_WITH = {
    "gpulane_client": "gpuctl",
    "gpulane_sandbox": "e2e_tests",
    "gpulane_server": "gpucoordinator",
    "gpulane_supervisor": "gpuworker",
    "gpulane_workloads": "gpulane-job",
}


@dataclass
class Unit:
    source: Path
    flags: list[str]

    def config(self) -> Path:
        """The nearest one. A unit of several sources goes by its first."""
        first = self.source
        while first.parent.name == "Unity":
            first = Path(first.read_text().split('"')[1])
        return next(path for up in first.parents if (path := up / ".clang-tidy").exists())

    def fingerprint(self, settings: bytes) -> str:
        """Covers the flags and every header of ours, with comments since they can hold NOLINT."""
        flags = [flag for flag in self.flags if flag.startswith(("-I", "-D", "-std", "-isystem"))]
        if self.source.suffix == ".cu":
            flags += ["-xc++", "-include", str(ROOT / "scripts/tidy_cuda.h"), "-MG"]
        listing = subprocess.check_output(["c++", *flags, "-M", str(self.source)], text=True)
        digest = hashlib.sha256(settings + " ".join(self.flags).replace(str(ROOT), "").encode())
        for name in shlex.split(listing.replace("\\\n", " "))[1:]:
            if Path(name).exists():
                digest.update(Path(name).read_bytes())
        return digest.hexdigest()


def joined(parts: list[Unit], build: Path) -> Unit:
    """Most of the time goes on headers, so sources that can be are read as one."""
    if len(parts) == 1:
        return parts[0]
    text = "".join(f'#include "{part.source}"\n' for part in parts)
    source = build / "tidy/Unity" / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.cxx"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text(text)
    return Unit(source, parts[0].flags)


def units(build: Path) -> list[Unit]:
    commands = json.loads((build / "compile_commands.json").read_text())
    groups: dict[tuple[str, ...], list[Unit]] = {}
    for source, command in {Path(one["file"]): one["command"] for one in commands}.items():
        if source.parent.name == "Unity" or (
            source.suffix == ".cc" and not source.is_relative_to(build)
        ):
            words = shlex.split(command.replace("-isystem ", "-isystem"))
            flags = words[1 : words.index("-o")]
            target = Path(words[words.index("-o") + 1].split(".dir/")[0]).name
            key = (str(source),) if target in READ_APART else (target, *flags)
            groups.setdefault(key, []).append(Unit(source, flags))
    for library in [key for key in groups if key[0] in READ_WITH]:
        program = next(key for key in groups if key[0] == READ_WITH[library[0]])
        groups[program] += groups.pop(library)
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", "*.cu"])
    kernels = [Unit(ROOT / name, [*CUDA_FLAGS, f"-I{ROOT}"]) for name in listed.decode().split()]
    return [*(joined(parts, build) for parts in groups.values()), *kernels]


def main(build: Path, cache: Path) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    settings = subprocess.check_output([TIDY, "--version"]) + str(WARNINGS).encode()
    for config in [ROOT / ".clang-tidy", *sorted(ROOT.glob("tests/**/.clang-tidy"))]:
        settings += config.read_bytes()

    def passes(unit: Unit) -> bool:
        mark = cache / unit.fingerprint(settings)
        if not mark.exists():
            command = [TIDY, "--quiet", f"--config-file={unit.config()}", str(unit.source)]
            command += ["--", *unit.flags, *WARNINGS]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
            mark.touch()
        return True

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, units(build)))
    print(f"clang-tidy: {sum(results)} of {len(results)} sources are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
