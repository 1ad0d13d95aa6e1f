"""`repack --wheel` against `auditwheel repair`, on torch 2.0.0 with CUDA 11.7.

Usage: repack.py FOLDER. It needs patchelf 0.14.5+, unzip, GNU time and 20 GB there, and leaves the
repacked wheels in it.
"""

import json
import shutil
import sys
import zlib
from pathlib import Path

import inputs
from measure import MIB, judge, measure

from torchkiln.formats.zip_reader import read_members


def size_with_zlib(wheel: Path, raw: Path, cache: Path) -> int:
    """The wheel's size if zlib's level 6 had made all of it. The raw wheel was made so."""
    known = json.loads(cache.read_text()) if cache.exists() else {}
    known |= {name: member.info.compress_size for name, member in read_members(raw).items()}
    total = wheel.stat().st_size
    for name, member in read_members(wheel).items():
        if name not in known:
            engine = zlib.compressobj(6, wbits=-15)
            known[name] = sum(len(engine.compress(c)) for c in member.chunks()) + len(
                engine.flush()
            )
        total += known[name] - member.info.compress_size
    cache.write_text(json.dumps(known))
    return total


def main(folder: Path) -> None:
    raw, libraries, openmp = inputs.raw_wheel(folder)
    outs = {name: folder / name for name in ("auditwheel", "from-folder", "from-wheels")}
    for out in outs.values():
        shutil.rmtree(out, ignore_errors=True)
    repack = ["torchkiln", "repack", "--wheel", raw, "--out"]
    wheels = [f"--libs={path}" for path in [*inputs.nvidia_wheels(), openmp]]
    repair = ["auditwheel", "repair", "--exclude", "libcuda.so.1", raw, "-w", outs["auditwheel"]]

    theirs = measure("auditwheel repair", repair, folder)
    ours = measure(
        "repack, from a folder", [*repack, outs["from-folder"], "--libs", libraries], folder
    )
    spliced = measure(
        "repack, from nvidia-* wheels", [*repack, outs["from-wheels"], *wheels], folder
    )

    rows = [
        ("folder: times faster, wall", theirs.wall / ours.wall, ">=", 10),
        ("folder: times less CPU", theirs.cpu / ours.cpu, ">=", 8),
        ("wheels: times faster, wall", theirs.wall / spliced.wall, ">=", 20),
    ]
    for name, cost in (("folder", ours), ("wheels", spliced)):
        result = next(outs[f"from-{name}"].glob("*.whl"))
        size = result.stat().st_size
        excess = 100 * (size / size_with_zlib(result, raw, folder / "zlib-sizes.json") - 1)
        rows += [
            (f"{name}: peak memory, MiB", cost.memory / MIB, "<=", 300),
            (
                f"{name}: peak disk over the result's {size / 1e9:.2f} GB",
                cost.disk / size,
                "<=",
                1.05,
            ),
            (f"{name}: percent larger than zlib level 6", excess, "<=", 8),
        ]
    judge(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
