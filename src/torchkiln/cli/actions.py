"""From a task's name and flags to the workflow that does it."""

from collections.abc import Mapping
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from torchkiln.model.config import Config, users_path
from torchkiln.source.assemble import Until
from torchkiln.support import offline
from torchkiln.support.errors import refusal
from torchkiln.workflows import planning, presence, settings
from torchkiln.workflows.delivery import Delivery
from torchkiln.workflows.result import Result

Flags = Mapping[str, Any]

# Each has a module of its name in commands/, imported only when it runs.
OWN_MODULE = (
    *("inspect", "diff", "validate", "publish", "diagnose", "doctor", "shell"),
    *("status", "clean", "init"),
)
# A `clean` cannot harm these, and they work where there can be no workspace.
_WITHOUT_WORKSPACE = (
    "inspect",
    "libtorch",
    "publish",
    "diagnose",
    "doctor",
    "status",
    "clean",
    "init",
)
_SOURCE_STAGES = {
    "clone": Until.CLONE,
    "patch": Until.PATCH,
    "sync-submodules": Until.SUBMODULES,
    "tag": Until.SUBMODULES,
}
_WITH_A_GIVEN_WHEEL = {
    "wheel",
    "libs",
    "cuda-libs",
    "label",
    "wheel-version",
    "config",
    "out",
    "json",
}


def perform(task: str, flags: Flags, result: Result) -> None:
    _require_usable(flags)
    if task == "fetch" and "offline" in flags:
        message = "fetch needs the network, and --offline rules it out."
        raise refusal("flags-conflict", message, "Name the folder to fill with --out.")
    with ExitStack() as held:
        if not (task in _WITHOUT_WORKSPACE or (task == "repack" and "wheel" in flags)):
            workspace = settings.workspace()
            held.enter_context(presence.present(workspace, task))
            if "offline" in flags:
                held.enter_context(offline.reading(_path(flags["offline"]), workspace))
        _perform(task, flags, result)


def _perform(task: str, flags: Flags, result: Result) -> None:
    if task in (*OWN_MODULE, "fetch"):
        import_module(f"torchkiln.cli.commands.{task}").run(flags, result)
        return
    here, workspace = Path.cwd(), settings.workspace()
    out = _path(flags.get("out", "dist"))
    if task in ("smoke", "libtorch") or "wheel" in flags or "libs" in flags:
        _on_given_wheel(task, flags, out, result)
        return
    config = settings.load_config(flags, here)
    smokes = task != "repack" and "no-smoke" not in flags
    delivery = Delivery(out, smokes, "require-gpu" in flags)
    if folder := offline.being_read():
        from torchkiln.workflows import fetching

        config = fetching.as_fetched(config, folder)
        if task not in _SOURCE_STAGES:
            only_compiles = task in ("image", "compile")
            asked = settings.compiling(config) if only_compiles else config
            fetching.require_enough(folder, asked, workspace, smokes and not only_compiles, result)
    if task in _SOURCE_STAGES:
        planning.prepare_source(config, workspace, result, _SOURCE_STAGES[task], task == "tag")
    elif task == "plan":
        delivery.require_possible()
        planning.plan(config, workspace, result)
    else:
        _build(task, config, delivery, result)


def _build(task: str, config: Config, delivery: Delivery, result: Result) -> None:
    # Late, here and below: these take longer to import than a plan takes to make.
    from torchkiln.workflows import build

    workspace = settings.workspace()
    if task == "image":
        build.prepare_builders(config, workspace, result)
    elif task == "compile":
        build.compile_only(config, workspace, result)
    else:
        build.build(config, workspace, delivery, result)


def _on_given_wheel(task: str, flags: Flags, out: Path, result: Result) -> None:
    from torchkiln.workflows import given_wheel

    if "wheel" not in flags:
        raise refusal("usage", f"{task} needs a wheel to work on.", "Name it with --wheel FILE.")
    wheel, libs = _path(flags["wheel"]), [_path(each) for each in flags.get("libs", [])]
    if task == "repack" and (others := sorted(flags.keys() - _WITH_A_GIVEN_WHEEL)):
        message = f"--{others[0]} describes a build, and --wheel is one that is finished."
        raise refusal("flags-conflict", message, "Give only one of them.")
    config = settings.config_of_flags(flags, Path.cwd())
    if task == "smoke":
        given_wheel.smoke(wheel, config, "require-gpu" in flags, settings.workspace(), result)
    elif task == "libtorch":
        given_wheel.libtorch(wheel, libs, out, result)
    else:
        given_wheel.repack(wheel, libs, config, out, result)


def _require_usable(flags: Flags) -> None:
    for name, value in flags.items():
        if "" in (value if isinstance(value, list) else [value]):
            fix = "Give a value, or leave the flag out. An unset shell variable looks like this."
            raise refusal("config-invalid", f"--{name} is empty.", fix)


def _path(text: str) -> Path:
    return users_path(text, Path.cwd())
