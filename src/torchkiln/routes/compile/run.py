"""Runs PyTorch's build in a tree that holds the right commit, and gives its raw wheel."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from packaging.utils import parse_wheel_filename

from torchkiln.builders.base import Recipe
from torchkiln.builders.runner import Runner
from torchkiln.model.facts import Patch
from torchkiln.model.fingerprint import fingerprint
from torchkiln.routes.compile.cached_cc import wrap_cc
from torchkiln.routes.compile.canary import Canary
from torchkiln.routes.compile.farm import Farm
from torchkiln.routes.compile.tally import Tally
from torchkiln.routes.compile.watch import Watch, cmake_cache, is_for_ninja
from torchkiln.support import events
from torchkiln.support.errors import failure
from torchkiln.support.process import Outcome
from torchkiln.support.secrets import mask_env
from torchkiln.workspace.tree_state import TreeState

# From here up, a container's exit code tells of a signal.
_KILLED = 128


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    runner: Runner
    state: TreeState
    tally: Tally
    farm: Farm | None
    patches: Sequence[Patch]


def run_build(run: Run, jobs: int) -> Outcome:
    """Call this while holding the tree's lock."""
    recipe, state, tree = run.recipe, run.state, run.recipe.tree
    # Most trees skip CMake while its cache exists, and would go on with another Python's paths.
    launchers = [text for name, text in recipe.env.items() if name.endswith("_LAUNCHER")]
    configuration = fingerprint(recipe.environment, launchers)
    if state.configured != configuration or _lacks_manifest(tree.build):
        state.configured = None
        (tree.build / "CMakeCache.txt").unlink(missing_ok=True)

    def remember_configuration() -> None:
        state.configured = configuration
        state.save()

    args, tally = ["python", *recipe.command, "dist"], run.tally
    overrides = {"MAX_JOBS": str(jobs), **tally.variables, **wrap_cc(recipe)}
    _log_header(tree.log, args, recipe.env | overrides)
    events.step("compile", f"{jobs} jobs; the log is {tree.log}")
    watch = Watch(recipe, remember_configuration, tally.read_on)
    state.start()
    started, is_done = time.monotonic(), False
    try:
        patched = [path for patch in run.patches for path in patch.paths]
        canary = Canary(recipe, patched, partial(_run_in_tree, run, overrides), watch)
        outcome = canary.run_before(args, jobs, is_configured=bool(state.configured))
        is_done = outcome.ok
        if not was_killed(outcome):
            state.running_since = None
            if not (outcome.ok or watch.has_stepped):
                state.configured = None
    finally:
        if not is_done:
            state.drop_written_after(watch.had_space_at)
        seconds = time.monotonic() - started
        state.seconds += seconds
        tally.seconds += seconds
        state.save()
    tally.read_on()
    if outcome.ok:
        watch.succeeded()
    return outcome


def _lacks_manifest(build: Path) -> bool:
    return is_for_ninja(build) and not (build / "build.ninja").exists()


def _run_in_tree(
    run: Run, env: dict[str, str], args: Sequence[str], on_line: Callable[[str], None]
) -> Outcome:
    if not run.farm:
        return run.runner.run(args, on_line, env)
    with run.farm.around(args, run.tally) as (wrapped, more):
        return run.runner.run(wrapped, on_line, env | more)


def was_killed(outcome: Outcome) -> bool:
    return not 0 <= outcome.code < _KILLED


def _log_header(path: Path, args: list[str], env: dict[str, str]) -> None:
    """A diagnosis reads only what follows the last of these."""
    with path.open("a", encoding="utf-8") as log:
        log.write(f"\n=== {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC: {' '.join(args)}\n")
        log.writelines(f"=== {name}={text}\n" for name, text in mask_env(env).items())


def raw_wheel(recipe: Recipe) -> Path:
    wheels = sorted((recipe.tree.source / "dist").glob("*.whl"))
    if len(wheels) != 1:
        message = f"The build left {len(wheels)} wheels instead of one."
        raise failure("compile-failed", message, f"See {recipe.tree.log}.")
    interpreters = {tag.interpreter for tag in parse_wheel_filename(wheels[0].name)[3]}
    cache = cmake_cache(recipe.tree.build)
    seen = cache.get("Python_EXECUTABLE") or cache.get("PYTHON_EXECUTABLE")
    if interpreters != {recipe.target.python_tag} or (
        seen and not Path(seen).is_relative_to(recipe.seen.environment)
    ):
        raise failure(
            "wrong-interpreter",
            f"The build did not use the Python {recipe.target.python} that it was given.",
            "Check that no patch or --env names another Python.",
            [f"the wheel is {wheels[0].name}", f"CMake used {seen}"],
        )
    return wheels[0]
