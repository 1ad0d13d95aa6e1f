"""The tasks that look after the workspace."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchkiln.api._arguments import several
from torchkiln.api._task import Result, task
from torchkiln.packages.wheel import PackageWheel, reading_wheels
from torchkiln.support.errors import Refusal
from torchkiln.support.events import Listener
from torchkiln.workspace import cleaning, inventory, location, patch_names, usage_lock
from torchkiln.workspace.disk import disk


@dataclass(frozen=True)
class StatusResult(Result):
    workspace: Path
    running: tuple[str, ...]
    builds: tuple[inventory.Build, ...]
    wheels: tuple[inventory.KeptWheel, ...]
    # Bytes, by part.
    disk: dict[str, int]
    # Bytes that are free.
    details: int = field(repr=False, compare=False)


@dataclass(frozen=True)
class CleanResult(Result):
    dry: bool
    freed: int
    parts: tuple[cleaning.Removable, ...]


@task
def status(*, progress: Listener | None = None) -> StatusResult:
    """The builds in the workspace, their stages, and what takes the disk."""
    workspace = location.workspace()
    return StatusResult(
        workspace.root,
        tuple(usage_lock.commands(workspace)),
        tuple(inventory.builds(workspace)),
        tuple(inventory.wheels(workspace, _patches_of)),
        {part.name: inventory.usage(part.paths(workspace)) for part in inventory.PARTS},
        disk(workspace).free,
    )


@task
def clean(
    *, also: Sequence[str] = (), dry: bool = False, progress: Listener | None = None
) -> CleanResult:
    """Frees disk space. Compiled work and caches stay unless `also` names them."""
    parts = cleaning.clean(location.workspace(), several(also), dry, _end_containers)
    return CleanResult(dry, sum(part.bytes for part in parts if part.is_removed), tuple(parts))


def _patches_of(wheel: Path) -> tuple[str, ...] | None:
    try:
        with reading_wheels():
            hashes = [each["sha256"] for each in PackageWheel(wheel).provenance.get("patches", [])]
    except Refusal:
        return None  # The next build replaces a damaged one.
    workspace = location.workspace()
    return tuple(patch_names.recall(sha256, workspace) or sha256[:12] for sha256 in hashes)


def _end_containers() -> None:
    # Late: Docker's SDK is slow to import.
    from torchkiln.builders import engine

    if engine.answers():
        engine.Engine().remove_orphans()
