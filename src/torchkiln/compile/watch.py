"""Reads the build's output as it comes: progress, the result of configure, the first error."""

import re
from collections.abc import Callable
from pathlib import Path

from torchkiln.model.config import is_on
from torchkiln.model.plan import Recipe
from torchkiln.support import events
from torchkiln.support.errors import failure

_NINJA_STEP = re.compile(r"\[(\d+)/(\d+)\] ")
_MAKE_STEP = re.compile(r"\[ *(\d+)%\] ")
_SUMMARY = re.compile(r"-- +(USE_\w+) *: *(\S*)")
_CONFIGURED = "-- Build files have been written to: "
_ERROR = re.compile(r"\berror\b.*:|^CMake Error|^FAILED: |^Traceback|nvcc fatal")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ERROR_LINES = 14


def cmake_cache(build: Path) -> dict[str, str]:
    path = build / "CMakeCache.txt"
    text = path.read_text("utf-8", "replace") if path.exists() else ""
    return dict(re.findall(r"^(\w+):\w+=(.*)$", text, re.MULTILINE))


class Watch:
    def __init__(self, recipe: Recipe, on_configured: Callable[[], None]) -> None:
        self._recipe = recipe
        self._on_configured = on_configured
        self._summary: dict[str, str] = {}
        self.first_error: list[str] = []
        self.was_starved = False

    def __call__(self, line: str) -> None:
        if step := _NINJA_STEP.match(line):
            events.progress("compile", int(step[1]), int(step[2]))
            return
        if step := _MAKE_STEP.match(line):
            events.progress("compile", int(step[1]), 100)
            return
        line = _COLOUR.sub("", line)
        if switch := _SUMMARY.match(line):
            self._summary[switch[1]] = switch[2]
        elif line == f"{_CONFIGURED}{self._recipe.seen.build}":
            self.check_features()
        self.was_starved |= "Killed signal terminated program" in line
        if len(self.first_error) < _ERROR_LINES and (self.first_error or _starts_error(line)):
            self.first_error.append(line[:300])

    def check_features(self) -> None:
        """USE_CUDA=1 is a wish to PyTorch's build, which goes on without what it cannot find."""
        # MKL shows only in the summary, and the summary only when CMake runs.
        switches = cmake_cache(self._recipe.tree.build) | self._summary
        off = {
            switch: feature
            for switch, feature in self._recipe.features.items()
            if not is_on(switches.get(switch, "ON"))
        }
        if off:
            raise failure(
                "feature-off",
                f"CMake turned off {' and '.join(off.values())}, so the compile was stopped.",
                f"See why in {self._recipe.tree.log} and install what is missing, or do without: "
                + " ".join(map(_doing_without, off)),
                [f"{switch}={switches[switch]}" for switch in off],
            )
        self._on_configured()


def _starts_error(line: str) -> bool:
    return not line.startswith("-- ") and bool(_ERROR.search(line))


def _doing_without(switch: str) -> str:
    return {"USE_CUDA": "--cuda cpu", "USE_MKL": "--env BLAS=OpenBLAS"}.get(
        switch, f"--env {switch}=0"
    )
