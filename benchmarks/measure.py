"""Times one command, and prints a table of targets."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent
MIB = 1 << 20


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    # In bytes: the largest process, and the most that the disk grew by.
    memory: int
    disk: int

    def __str__(self) -> str:
        return (
            f"{self.wall:6.1f} s wall {self.cpu:6.1f} s CPU {self.memory / MIB:6.0f} MiB "
            f"{self.disk / 1e9:5.2f} GB of disk"
        )


def measure(name: str, argv: list, folder: Path, env: dict | None = None, code: int = 0) -> Cost:
    """`folder` becomes the command's TMPDIR too, so that the disk that is watched sees it all."""
    os.sync()
    used_before = peak = shutil.disk_usage(folder).used
    ended = threading.Event()

    def watch_disk() -> None:
        nonlocal peak
        while not ended.wait(0.1):
            peak = max(peak, shutil.disk_usage(folder).used)

    threading.Thread(target=watch_disk, daemon=True).start()
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"TMPDIR": str(folder), "PATH": path} | (env or {})
    # A child's peak memory starts from its parent's, so GNU time, which is tiny, is the parent.
    with tempfile.NamedTemporaryFile("r") as usage:
        started = time.monotonic()
        timed = ["time", "-o", usage.name, "-f", "%U %S %M", *argv]
        done = subprocess.run(timed, cwd=folder, env=env, capture_output=True, check=False)
        wall = time.monotonic() - started
        ended.set()
        if done.returncode != code:
            sys.exit(f"{name} failed:\n{done.stderr.decode()[-3000:]}")
        user, system, kibibytes = map(float, usage.read().split()[-3:])
    cost = Cost(wall, user + system, int(kibibytes) * 1024, peak - used_before)
    print(f"{name:32} {cost}", flush=True)
    return cost


def judge(rows: list[tuple[str, float, str, float]]) -> None:
    """Each row is a name, the figure, `>=` or `<=`, and the target. A miss ends in exit code 1."""
    print()
    missed = False
    for name, figure, relation, target in rows:
        is_met = figure >= target if relation == ">=" else figure <= target
        missed |= not is_met
        verdict = "met" if is_met else "MISSED"
        print(f"{name:48} {figure:8.2f}  target {relation} {target:<5g} {verdict}")
    sys.exit(missed)
