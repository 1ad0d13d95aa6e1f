"""A splice with cached downloads, no smoke test and no earlier build, on Debian's source.

Usage: splice.py FOLDER [1.13.1|2.6.0]. It needs Debian 12, GNU time and 5 GB.
"""

import runpy
import shutil
import sys
import uuid
from pathlib import Path

from measure import judge, measure

from torchkiln.workspace.location import workspace

REAL = Path(__file__).resolve().parent.parent / "tests" / "real"
# The cheapest cold compile in docs/figures.md, on the same two cores.
COLD_COMPILE = 77 * 60


def main(parent: Path, release: str) -> None:
    sys.path.append(str(REAL))
    real = runpy.run_path(str(REAL / "splice.py"))
    folder = parent / "splice"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)

    def splice(name: str, changes: dict):
        patch = real["write_patch"](release, changes, folder / "a.patch")
        shutil.rmtree(workspace().root / "stages" / "objects", ignore_errors=True)
        # A label of its own, or the wheel of the last run would be delivered again.
        label = f"b{uuid.uuid4().hex[:8]}"
        argv = [*real["command"](release, patch), "--no-smoke", f"--label={label}"]
        cost = measure(name, argv, folder)
        for wheel in workspace().root.glob(f"stages/wheels/*/*{label}*.whl"):
            shutil.rmtree(wheel.parent)
        return cost

    splice("the first, with any downloads", real["ONE_FILE"])
    one = splice("one file", real["ONE_FILE"])
    parameter = splice("a new parameter", real["NEW_PARAMETER"])
    shutil.rmtree(folder)
    judge(
        [
            ("one file: times faster than a compile", COLD_COMPILE / one.wall, ">=", 40),
            ("a new parameter: times faster", COLD_COMPILE / parameter.wall, ">=", 16),
        ]
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2] if sys.argv[2:] else "1.13.1")
