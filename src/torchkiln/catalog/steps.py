"""The kinds of step in PyTorch's build, and what each costs."""

import re

from torchkiln.catalog.rows import load

BINDINGS = "torch/csrc/Module.cpp"
# The name of one step that stands for all of them.
BINDINGS_BY_SETUPTOOLS = "setup.py build_ext"


def canary_kind(object_file: str) -> str | None:
    for row in load("steps")["canary"]:
        if found := re.search(row["object"], object_file):
            return str(row["kind"]).format(*found.groups())
    return None


def usual_seconds(step: str, archs: int) -> float:
    row = next(row for row in load("steps")["seconds"] if re.search(row["step"], step))
    return float(row["seconds"] + archs * row.get("per-arch", 0))
