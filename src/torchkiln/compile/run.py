"""Runs PyTorch's build in a tree that holds the right commit, and gives its raw wheel."""

import time
from datetime import UTC, datetime
from pathlib import Path

from packaging.utils import parse_wheel_filename

from torchkiln.builders.protocol import Builder
from torchkiln.compile.state import TreeState
from torchkiln.compile.watch import Watch, cmake_cache
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.plan import Plan, Recipe
from torchkiln.support import events
from torchkiln.support.errors import Failure, failure
from torchkiln.support.process import Outcome
from torchkiln.support.secrets import mask_env

# From here up, a container's exit code tells of a signal.
_KILLED = 128


def compile_wheel(plan: Plan, recipe: Recipe, builder: Builder, state: TreeState) -> Path:
    """Call this while holding the tree's lock."""
    tree = recipe.tree
    # Most trees skip CMake while its cache exists, and would go on with another Python's paths.
    launchers = [text for name, text in recipe.env.items() if name.endswith("_LAUNCHER")]
    configuration = fingerprint(recipe.environment, launchers)
    if state.configured != configuration:
        state.configured = None
        (tree.build / "CMakeCache.txt").unlink(missing_ok=True)

    def remember_configuration() -> None:
        state.configured = configuration
        state.save()

    args = [*recipe.command, "dist"]
    _log_header(recipe, args)
    events.step("compile", f"{recipe.env['MAX_JOBS']} jobs; the log is {tree.log}")
    watch = Watch(recipe, remember_configuration)
    state.start()
    started = time.monotonic()
    try:
        outcome = builder.run_python(args, watch, {})
        if 0 <= outcome.code < _KILLED:
            state.running_since = None
    finally:
        state.seconds += time.monotonic() - started
        state.save()
    if not outcome.ok:
        raise _failed(outcome, watch, recipe)
    watch.check_features()
    return _raw_wheel(plan, recipe)


def _log_header(recipe: Recipe, args: list[str]) -> None:
    with recipe.tree.log.open("a", encoding="utf-8") as log:
        log.write(f"\n=== {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC: python {' '.join(args)}\n")
        log.writelines(f"=== {name}={text}\n" for name, text in mask_env(recipe.env).items())


def _failed(outcome: Outcome, watch: Watch, recipe: Recipe) -> Failure:
    kept = f"The whole log is {recipe.tree.log}. What was compiled is kept"
    if outcome.ran_out_of_memory or watch.was_starved or not 0 < outcome.code < _KILLED:
        return failure(
            "compile-killed",
            "The compile ran out of memory."
            if outcome.ran_out_of_memory
            else "The compile was killed from outside, most likely for want of memory.",
            f"{kept}: run the command again with fewer --jobs.",
            watch.first_error,
        )
    return failure(
        "compile-failed",
        f"The compile failed with exit code {outcome.code}.",
        f"{kept}: mend the cause and run the same command again.",
        watch.first_error or outcome.tail[-15:],
    )


def _raw_wheel(plan: Plan, recipe: Recipe) -> Path:
    wheels = sorted((recipe.tree.source / "dist").glob("*.whl"))
    if len(wheels) != 1:
        message = f"The build left {len(wheels)} wheels instead of one."
        raise failure("compile-failed", message, f"See {recipe.tree.log}.")
    interpreters = {tag.interpreter for tag in parse_wheel_filename(wheels[0].name)[3]}
    cache = cmake_cache(recipe.tree.build)
    seen = cache.get("Python_EXECUTABLE") or cache.get("PYTHON_EXECUTABLE")
    if interpreters != {plan.target.python_tag} or (
        seen and not Path(seen).is_relative_to(recipe.seen.environment)
    ):
        raise failure(
            "wrong-interpreter",
            f"The build did not use the Python {plan.target.python} that it was given.",
            "Check that no patch or --env names another Python.",
            [f"the wheel is {wheels[0].name}", f"CMake used {seen}"],
        )
    return wheels[0]
