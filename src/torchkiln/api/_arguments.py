"""What a function's arguments come to: paths, the config and the workspace."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypedDict

from torchkiln.model.values import users_path
from torchkiln.model.workspace import Workspace
from torchkiln.support import files, offline
from torchkiln.support.errors import refusal
from torchkiln.support.events import Listener
from torchkiln.workspace import location, usage_lock

PathLike = str | os.PathLike[str]


class ToolSettings(TypedDict, total=False):
    """The flags that say how to compile, and not what. `extend` takes only these."""

    config: PathLike | None
    cuda: Sequence[str] | None
    arch: str | None
    gpu: Sequence[str] | None
    builder: str | None
    image: str | None
    cuda_home: PathLike | None
    route: str | None
    label: str | None
    env: Sequence[str] | Mapping[str, str] | None
    jobs: int | str | None
    progress: Listener | None


class Settings(ToolSettings, total=False):
    """The flags that `build`, `plan`, `fetch` and the stages share."""

    commit: str | None
    source: PathLike | None
    patch: Sequence[PathLike] | None
    pick: Sequence[str] | None
    dirty: bool | None
    python: Sequence[str] | None
    platform: str | None
    base_wheel: PathLike | None
    cuda_libs: str | None
    wheel_version: str | None
    offline: PathLike | None


def path(name: PathLike) -> Path:
    return users_path(os.fspath(name), Path.cwd())


def wheel_path(name: PathLike) -> Path:
    # Not resolved through a link: the name that pip would see says what a wheel is.
    return path(Path(name).parent) / Path(name).name


def several(values: Any) -> list[Any]:
    """One name in a list's place is not taken letter by letter."""
    if isinstance(values, Sequence) and not isinstance(values, str):
        return list(values)
    return [values]


def as_flags(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were given, named and typed as on the command line."""
    flags = {
        name.replace("_", "-"): _plain(value)
        for name, value in settings.items()
        if value is not None and name != "progress"
    }
    if "env" in flags:
        flags["env"] = several(flags["env"])
    return flags


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return [_assignment(name, text) for name, text in value.items()]
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _assignment(name: str, text: object) -> str:
    if not isinstance(text, str | os.PathLike):
        message = f"In env, {name} is {text!r}, which is no string."
        raise refusal("config-invalid", message, 'Give the text of the variable, such as "0".')
    return f"{name}={os.fspath(text)}"


@contextmanager
def using_workspace(task: str, offline_folder: PathLike | None = None) -> Iterator[Workspace]:
    """`clean` leaves it alone meanwhile."""
    workspace = location.workspace()
    with ExitStack() as held:
        held.enter_context(usage_lock.shared(workspace, task))
        held.enter_context(files.noting_a_full_disk(workspace.root))
        if offline_folder:
            held.enter_context(offline.reading(path(offline_folder), workspace))
        yield workspace
