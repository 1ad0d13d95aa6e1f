"""Between configure and the long compile, compiles a few files that show whether it can work.

Old trees cannot be told to only configure, so the build command is stopped when CMake has written
its files, and run again after the canary. ninja then finds the canary's objects up to date.
"""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from torchkiln.builders.base import Recipe
from torchkiln.catalog import steps as catalog
from torchkiln.routes.compile import ninja
from torchkiln.routes.compile.forecast import weigh
from torchkiln.routes.compile.samples import Chooser, Samples, in_tree
from torchkiln.routes.compile.watch import Watch, cmake_cache, is_for_ninja
from torchkiln.support import events
from torchkiln.support.process import Outcome

# Runs a command in the tree, and hands over each line of its output.
RunInTree = Callable[[Sequence[str], Callable[[str], None]], Outcome]

_MANIFEST = "torchkiln.ninja"
_TARGET = "torchkiln-canary"
_OUTPUT = "torchkiln-ninja.txt"
# Keeps a command's output out of the log, under any builder and any Python.
_REDIRECT = (
    "import subprocess, sys; out = open(sys.argv[1], 'w'); "
    "sys.exit(subprocess.call(sys.argv[2:], stdout=out, stderr=out))"
)
_EARLIER_LOGS = 5
_MOST_NAMED = 15


class _Configured(Exception):
    """Stops the build command."""


class Canary:
    def __init__(
        self, recipe: Recipe, patched: Collection[str], run: RunInTree, watch: Watch
    ) -> None:
        self._recipe = recipe
        self._build = recipe.tree.build
        self._patched = patched
        self._run = run
        self._watch = watch

    def run_before(self, command: Sequence[str], jobs: int, is_configured: bool) -> Outcome:
        """Gives the outcome of the first step that fails, or else that of the build `command`."""
        if not (is_configured and self._uses_ninja()):
            try:
                return self._run(command, self._stop_when_configured)
            except _Configured:
                pass
        return self._compile_samples(jobs) or self._run(command, self._watch)

    def _compile_samples(self, jobs: int) -> Outcome | None:
        """Gives the outcome of a command that fails. Tells the watch which steps are to come."""
        program = [cmake_cache(self._build)["CMAKE_MAKE_PROGRAM"], "-C", "build"]
        # A patch may have changed a file that CMake copies or reads.
        if self._quietly([*program, "build.ninja"]) is None:
            self._tell_of_failure()
            return None
        program += ["-f", _MANIFEST]
        manifest = ninja.Manifest(self._build / "build.ninja")
        manifest.write_shortcut(self._build / _MANIFEST, {})
        if (pending := self._pending(program, "install")) is None:
            self._tell_of_failure()
            return None
        sources = {
            name: in_tree(source, self._recipe.seen.build)
            for name, source in manifest.sources().items()
            # The manifest also has targets that the build never makes.
            if name in pending or (self._build / name).exists()
        }
        samples = Chooser(self._recipe.tree.source, sources, pending).choose(self._patched)
        _tell_unreached(samples)
        if samples.objects:
            manifest.write_shortcut(self._build / _MANIFEST, {_TARGET: list(samples.objects)})
            steps = self._pending(program, _TARGET) or set()
            self._watch.expect("canary", self._weights(steps))
            events.step("compile", f"the canary compiles {_listed(samples.objects.values())}")
            if not (outcome := self._run([*program, "-j", str(jobs), _TARGET], self._watch)).ok:
                return outcome
            events.step("compile", "the canary has passed")
            pending -= steps
        # Before 1.0, setuptools compiles the bindings, after CMake's build has ended.
        if catalog.BINDINGS not in sources.values() and not any(self._build.glob("temp.*")):
            pending.add(catalog.BINDINGS_BY_SETUPTOOLS)
        self._watch.expect("compile", self._weights(pending))
        return None

    def _weights(self, steps: set[str]) -> dict[str, float]:
        return weigh(steps, self._earlier_logs(), len(self._recipe.arch))

    def _uses_ninja(self) -> bool:
        return is_for_ninja(self._build) and (self._build / "build.ninja").exists()

    def _stop_when_configured(self, line: str) -> None:
        self._watch(line)
        if self._watch.ends_configure(line):
            if self._uses_ninja():
                raise _Configured
            events.step("compile", "there is no canary, since this build does not use ninja")

    def _pending(self, program: list[str], target: str) -> set[str] | None:
        """The steps that ninja would run for the target, or None if it cannot say."""
        lines = self._quietly([*program, "-n", target])
        return None if lines is None else set(filter(None, map(ninja.step_of, lines)))

    def _quietly(self, args: list[str]) -> list[str] | None:
        """A command's output, which stays out of the log, or None if it fails."""
        if not self._run(["python", "-c", _REDIRECT, f"build/{_OUTPUT}", *args], self._watch).ok:
            return None
        return (self._build / _OUTPUT).read_text("utf-8", "replace").splitlines()

    def _tell_of_failure(self) -> None:
        # The build command may supply what ninja lacks. If not, it reports the fault at once.
        events.step("compile", f"there is no canary: see {self._build / _OUTPUT}")

    def _earlier_logs(self) -> list[Path]:
        """This tree's first, then those of the workspace's newest other trees."""
        tree = self._recipe.tree
        own = tree.build / ".ninja_log"
        logs = tree.root.parent.glob(f"*/{own.relative_to(tree.root).as_posix()}")
        return sorted(logs, key=lambda log: (log != own, -log.stat().st_mtime))[:_EARLIER_LOGS]


def _tell_unreached(samples: Samples) -> None:
    if samples.unreached:
        files = _listed(samples.unreached)
        events.step("compile", f"the canary cannot try {files}: CMake's build has no such source")


def _listed(names: Collection[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - _MOST_NAMED} more" if len(unique) > _MOST_NAMED else ""
    return ", ".join(unique[:_MOST_NAMED]) + more
