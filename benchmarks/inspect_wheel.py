"""inspect against unzip and cuobjdump, on torch 2.0.0.

Usage: inspect_wheel.py FOLDER CUOBJDUMP [WHEEL]. It needs unzip, GNU time and 3 GB there, and a
cuobjdump that still reads sm_37, such as that of conda-forge's cuda-cuobjdump=12.1.
"""

import shutil
import sys
from pathlib import Path

import inputs
from measure import MIB, judge, measure

# With no file allowed to grow, it would fail if it unpacked anything.
OURS = 'ulimit -f 0 && exec torchkiln inspect --wheel "$1" --gpu V100'
# The least that lists the GPU code. It checks no hash, and reads no other library.
BY_HAND = """unzip -q "$1" -d tree &&
for library in tree/torch/lib/libtorch_cuda*.so; do "$2" -lelf -lptx "$library" || exit; done"""


def main(parent: Path, cuobjdump: Path, wheel: Path | None = None) -> None:
    folder, wheel = parent / "inspect", wheel or inputs.official()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # First, so that a cold page cache counts against us.
    ours = measure("inspect", ["sh", "-c", OURS, "-", wheel], folder)
    by_hand = measure("unzip, cuobjdump", ["sh", "-c", BY_HAND, "-", wheel, cuobjdump], folder)
    shutil.rmtree(folder)
    judge(
        [
            ("times faster, wall", by_hand.wall / ours.wall, ">=", 3),
            ("peak memory, MiB", ours.memory / MIB, "<=", 300),
        ]
    )


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
