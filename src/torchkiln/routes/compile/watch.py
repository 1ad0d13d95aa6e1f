"""Reads the build's output as it comes: progress, and the result of configure."""

import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from torchkiln.builders.base import Recipe
from torchkiln.model.results import warning
from torchkiln.model.values import is_on
from torchkiln.routes.compile.forecast import Forecast
from torchkiln.routes.compile.ninja import step_of
from torchkiln.support import events, files
from torchkiln.support.errors import failure

# ninja counts steps, and make gives a percentage.
_STEP = re.compile(r"\[ *(\d+)(?:/(\d+)|%)\] ")
_SUMMARY = re.compile(r"-- +(USE_\w+) *: *(\S*)")
# How setup.py says it, which is all that trees before 1.0 do.
_GIVEN_UP = {
    "-- Not using CUDA": "USE_CUDA",
    "-- Not using cuDNN": "USE_CUDNN",
    "-- NumPy not found": "USE_NUMPY",
}
# The summary of 0.4.1 leaves USE_MKL blank, and only this line tells that it is used.
_MKL_FOUND = "-- Found a library with BLAS API (mkl)."
# Libraries that a build links if it finds them, and that not every tree can be told to leave.
_STRAYS = ("USE_MPI", "USE_NUMA")
_CONFIGURED = "-- Build files have been written to: "
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def cmake_cache(build: Path) -> dict[str, str]:
    path = build / "CMakeCache.txt"
    text = path.read_text("utf-8", "replace") if path.exists() else ""
    return dict(re.findall(r"^(\w+):\w+=(.*)$", text, re.MULTILINE))


def is_for_ninja(build: Path) -> bool:
    return cmake_cache(build).get("CMAKE_GENERATOR") == "Ninja"


class Watch:
    def __init__(
        self, recipe: Recipe, on_configured: Callable[[], None], on_step: Callable[[], None]
    ) -> None:
        self._on_step = on_step
        self._recipe = recipe
        self._on_configured = on_configured
        self._summary: dict[str, str] = {}
        self._is_checked = False
        # Only this shows that a configure worked: on a full disk, CMake may just say so.
        self.has_stepped = False
        self.had_space_at = time.time_ns()
        self.expect("compile", {})

    def expect(self, label: str, weights: Mapping[str, float]) -> None:
        """The progress that follows is that of these steps, with the seconds of each."""
        self._label, self._weights = label, weights
        self._forecast: Forecast | None = None

    def __call__(self, line: str) -> None:
        if step := _STEP.match(line):
            self._require_space()
            left = self._seconds_left(line)
            events.progress(self._label, int(step[1]), int(step[2] or 100), seconds_left=left)
            if int(step[1]) and not self.has_stepped:
                self.has_stepped = True
                if self._is_checked:
                    self._on_configured()
            self._on_step()
            return
        line = _COLOUR.sub("", line)
        if line.startswith("-- "):
            self._require_space()
        if switch := _SUMMARY.match(line):
            self._summary[switch[1]] = switch[2] or self._summary.get(switch[1], "")
        elif line == _MKL_FOUND:
            self._summary["USE_MKL"] = "ON"
        elif line in _GIVEN_UP:
            self._summary[_GIVEN_UP[line]] = "OFF"
            self._require_features(self._summary)
        elif self.ends_configure(line):
            self._report_strays()
            self._check_features()

    def ends_configure(self, line: str) -> bool:
        """A build also configures other projects, in folders of their own."""
        return _COLOUR.sub("", line) == f"{_CONFIGURED}{self._recipe.seen.build.as_posix()}"

    def _seconds_left(self, line: str) -> float | None:
        # The clock starts with the first step: what comes before it says nothing of the pace.
        self._forecast = self._forecast or Forecast(self._weights, time.monotonic())
        step = step_of(line)
        return self._forecast.finish(step, time.monotonic()) if step else None

    def _require_space(self) -> None:
        """Tools go on without it: CMake turns off what it could not try, and ccache steps aside."""
        files.require_space(self._recipe.tree.root)
        self.had_space_at = time.time_ns()

    def succeeded(self) -> None:
        self._check_features()
        self._on_configured()

    def _check_features(self) -> None:
        cache = cmake_cache(self._recipe.tree.build)
        # MKL shows only in the summary, and the summary only when CMake runs.
        self._require_features(cache | self._summary)
        _require_one_linker_script(cache.get("CMAKE_SHARED_LINKER_FLAGS", ""))
        self._is_checked = True

    def _report_strays(self) -> None:
        for switch in _STRAYS:
            if is_on(self._summary.get(switch, "OFF")) and switch not in self._recipe.features:
                events.report(
                    warning(
                        "feature-on",
                        f"CMake turned {switch} on against the plan, so the wheel will carry the "
                        "library that it found.",
                        "Build where it is not installed, as with --builder docker or conda.",
                    )
                )

    def _require_features(self, switches: dict[str, str]) -> None:
        """USE_CUDA=1 is a wish to PyTorch's build, which goes on without what it cannot find."""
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


def _require_one_linker_script(flags: str) -> None:
    scripts = re.findall(r"(?:^|[ ,])-T[ ,]?(\S+)", flags)
    if len(scripts) > len(set(scripts)):
        raise failure(
            "linker-script-twice",
            "The linker would be given one script twice, and fail, so the compile was stopped.",
            "Take -T out of LDFLAGS: USE_PRIORITIZED_TEXT_FOR_LD adds it. Or turn that off.",
            [f"CMAKE_SHARED_LINKER_FLAGS={flags}"],
        )


def _doing_without(switch: str) -> str:
    return {"USE_CUDA": "--cuda cpu", "USE_MKL": "--env BLAS=OpenBLAS"}.get(
        switch, f"--env {switch}=0"
    )
