"""How long `--help` takes, and `plan` for a release in the catalog, with no network or workspace.

Usage: plan.py FOLDER. It needs GNU time and unshare.
"""

import shutil
import sys
from pathlib import Path
from statistics import median

from measure import judge, measure

PATCH = next((Path(__file__).resolve().parent.parent / "patches" / "v2.0.0").glob("*.patch"))
RUNS = 5
NO_NETWORK = ["unshare", "--map-root-user", "--net"]
PLANS = {
    "compile": ["--commit=v2.6.0", "--cuda=12.4", "--gpu=GTX 1080", "--builder=conda"],
    "every default": ["--commit=v2.6.0"],
    "graft": ["--commit=v2.0.0", f"--patch={PATCH}"],
}


def main(parent: Path) -> None:
    folder = parent / "plan"
    folder.mkdir(parents=True, exist_ok=True)
    env = {"TORCHKILN_HOME": str(folder / "home"), "DOCKER_HOST": f"unix://{folder}/none.sock"}
    # An installed copy has its bytecode.
    env["PYTHONDONTWRITEBYTECODE"] = ""

    def seconds(name: str, argv: list) -> float:
        return median(measure(name, [*NO_NETWORK, *argv], folder, env).wall for _ in range(RUNS))

    bare = seconds("an empty Python", [sys.executable, "-c", ""])
    commands = {name: (["plan", *flags], 1.0) for name, flags in PLANS.items()}
    commands |= {words: (words.split(), 0.5) for words in ("--help", "build --help")}
    rows = []
    for name, (args, most) in commands.items():
        wall = seconds(name, ["torchkiln", *args])
        rows.append((f"{name}: seconds ({wall / bare:.0f} empty Pythons)", wall, "<=", most))
    shutil.rmtree(folder)
    judge(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
