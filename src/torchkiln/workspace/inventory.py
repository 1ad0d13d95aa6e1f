"""What the workspace holds, read from the disk itself, so that a killed run shows too."""

import json
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from torchkiln.model.versions import tag_name
from torchkiln.model.workspace import BuildTree, Workspace
from torchkiln.workspace import usage_lock
from torchkiln.workspace.tree_state import TreeState

Stage = Literal["source", "compiling", "interrupted", "failed", "compiled"]
WheelStage = Literal["raw", "repacked", "tested"]
PatchesOf = Callable[[Path], tuple[str, ...] | None]
_NINJA_STEP = re.compile(rb"^\[(\d+/\d+)\]", re.MULTILINE)
_LOG_TAIL = 1 << 16


@dataclass(frozen=True)
class Part:
    name: str
    folders: tuple[str, ...]
    # What it costs to get it back.
    cost: str
    # By a plain `clean`, by `--also all`, or only by its name.
    removed: Literal["always", "with all", "by name"] = "with all"

    def paths(self, workspace: Workspace) -> list[Path]:
        # The folders stay: the user may have made one a link to another disk.
        return [path for name in self.folders for path in (workspace.root / name).glob("*")]


PARTS = (
    Part("temporary", ("scratch", "checkouts"), "nothing", "always"),
    Part(
        "repacked", ("stages/wheels", "stages/libraries", "stages/unpacked"), "a repack", "always"
    ),
    Part(
        "installed", ("stages/installed",), "installing torch, to build or try a package", "always"
    ),
    Part("trees", ("trees",), "the compiles"),
    Part("raw", ("stages/raw",), "packing each wheel; its compile too, if its tree is gone"),
    Part("ccache", ("cache/ccache", "stages/objects"), "the speed of each new tree's compile"),
    Part("sources", ("mirrors", "assembly.git"), "the clones"),
    Part("downloads", ("downloads", "cache/conda"), "the downloads"),
    Part(
        "tools",
        ("pythons", "environments", "toolchains", "tools", "images"),
        "minutes; a conda build's compile too, if conda-forge has moved on",
    ),
    Part(
        "records",
        ("stages/smoke", "stages/surveys", "stages/offline", "stages/patch-names", "pins"),
        "a smoke test; an unfinished build of a branch goes on at its newest commit",
    ),
    Part("searches", ("stages/bisect",), "the tests of an unfinished bisect, and all their logs"),
    Part("conflicts", ("conflicts",), "each resolution that you have not saved", "by name"),
)


@dataclass(frozen=True)
class Build:
    id: str
    version: str | None
    stage: Stage
    # ninja's last count, unless it came to its end.
    progress: str | None
    seconds: float
    bytes: int
    last_used: str
    path: Path


@dataclass(frozen=True)
class KeptWheel:
    path: Path
    stage: WheelStage
    bytes: int
    made: str
    # Names where this workspace knows them. None for a raw wheel, which does not record them.
    patches: tuple[str, ...] | None


class Inode(NamedTuple):
    device: int
    number: int
    bytes_on_disk: int
    links: int


def builds(workspace: Workspace) -> list[Build]:
    roots = workspace.tree("any").root.parent.glob("*/")
    return sorted(map(_build, map(BuildTree, roots)), key=lambda build: build.last_used)


def wheels(workspace: Workspace, patches_of: PatchesOf) -> list[KeptWheel]:
    stages, tested = workspace.root / "stages", set[str]()
    for report in stages.glob("smoke/*/report.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            tested.add(json.loads(report.read_text())["checks"][0]["wheel"])
    found = [
        KeptWheel(path, "raw", usage([path]), _date(path), None)
        for path in sorted(stages.glob("raw/*/*.whl"))
    ]
    for path in sorted(stages.glob("wheels/*/*.whl")):
        stage: WheelStage = "tested" if str(path) in tested else "repacked"
        found.append(KeptWheel(path, stage, usage([path]), _date(path), patches_of(path)))
    return found


def _date(*paths: Path) -> str:
    newest = max(path.stat().st_mtime for path in paths if path.exists())
    return datetime.fromtimestamp(newest).isoformat(" ", "minutes")


def usage(paths: Iterable[Path]) -> int:
    """A file with several hard links counts once."""
    return sum(inode.bytes_on_disk for inode in set(_inodes(paths)))


def freed_by(paths: Iterable[Path], seen: Counter[Inode]) -> int:
    """A file is freed with its last link. `seen` counts the links that are removed before these."""
    freed = 0
    for inode in _inodes(paths):
        seen[inode] += 1
        if seen[inode] == inode.links:
            freed += inode.bytes_on_disk
    return freed


def _inodes(paths: Iterable[Path]) -> Iterator[Inode]:
    waiting = list(map(str, paths))
    while waiting:
        path = waiting.pop()
        # A running command may delete it meanwhile.
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                waiting += (entry.path for entry in list(os.scandir(path)))
            else:
                size = status.st_blocks * 512 if hasattr(status, "st_blocks") else status.st_size
                yield Inode(status.st_dev, status.st_ino, size, status.st_nlink)


def _build(tree: BuildTree) -> Build:
    try:
        state = TreeState.load(tree)
    except (ValueError, TypeError):
        state = TreeState(tree)
    stage: Stage
    if usage_lock.is_locked(tree.root):
        stage = "compiling"
    elif state.running_since:
        stage = "interrupted"
    elif not state.seconds:
        stage = "source"
    else:
        # Each compile starts without that folder, and packing makes it.
        stage = "compiled" if (tree.source / "dist").is_dir() else "failed"
    tags = (tree.source / ".git" / "refs" / "tags" / tag_name("")).glob("*")
    tag = max(tags, key=os.path.getmtime, default=None)
    return Build(
        id=tree.root.name,
        version=tag.name if tag else None,
        stage=stage,
        progress=None if stage == "compiled" else _progress(tree.log),
        seconds=state.seconds,
        bytes=usage([tree.root]),
        last_used=_date(tree.root, tree.log),
        path=tree.root,
    )


def _progress(log: Path) -> str | None:
    if not log.exists():
        return None
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL))
        steps = _NINJA_STEP.findall(file.read())
    return steps[-1].decode() if steps else None
