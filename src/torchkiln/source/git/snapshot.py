"""An archive or a plain folder becomes a commit of its contents."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from torchkiln.formats import archive
from torchkiln.formats.content import FormatError
from torchkiln.model.workspace import Workspace
from torchkiln.source.git.repository import Repository
from torchkiln.source.git.seal import sealed
from torchkiln.support import events, files
from torchkiln.support.errors import refusal

NAME = "snapshots.git"
_NO_SOURCE = re.compile(r"\.git|torch-.*\.whl|.*\+(cpu|cu\d+)\..*\.whl|libtorch-.*\.zip")
# What macOS packs beside a folder.
_OF_MACOS = re.compile(r"__MACOSX|\.DS_Store|\._.*")


def repository(workspace: Workspace) -> Path:
    return workspace.mirrors / NAME


def holds(git_dir: Path | None) -> bool:
    """Whether a repository is the one for snapshots."""
    return git_dir is not None and git_dir.name == NAME


def commit_contents(location: Path, workspace: Workspace) -> str:
    git = Repository(repository(workspace))
    with sealed(git), files.scratch(workspace.scratch) as scratch:
        if location.is_dir():
            return _commit_folder(git, location, scratch, workspace.root)
        ref = f"refs/archives/{files.sha256(location)}"
        if commit := git.find(ref):
            return commit
        events.step("clone", f"unpacking {location}")
        unpacked = scratch / "unpacked"
        unpacked.mkdir()
        try:
            archive.unpack(location, unpacked)
        except FormatError as problem:
            raise refusal(
                "archive-unusable",
                f"{location} is not a whole tar or zip archive that stays inside its own folder.",
                "Download it again, or give the unpacked folder instead.",
                str(problem).splitlines(),
            ) from None
        top = [path for path in unpacked.iterdir() if not _OF_MACOS.fullmatch(path.name)]
        is_wrapped = len(top) == 1 and top[0].is_dir() and not top[0].is_symlink()
        commit = _commit_folder(git, top[0] if is_wrapped else unpacked, scratch)
        git("update-ref", ref, commit)
        return commit


def _commit_folder(store: Repository, folder: Path, scratch: Path, skip: Path | None = None) -> str:
    # Not `git add`, which obeys ignore files and stops at a nested repository.
    git = Repository(store.git_dir, folder).with_index(scratch / "index")
    listing = b"\0".join(os.fsencode(name) for name in _contents(folder, skip))
    git("update-index", "--add", "-z", "--stdin", stdin=listing)
    return git.commit_index("Source snapshot")


def _contents(top: Path, skip: Path | None) -> Iterator[str]:
    tally, folders = archive.FileCounter(top), [top]
    for folder in folders:
        for path in folder.iterdir():
            # Our own results may lie inside the source, and must not make it a new one.
            if path == skip or _NO_SOURCE.fullmatch(path.name):
                continue
            name = path.relative_to(top)
            tally.add(len(name.parts), path.lstat().st_size)
            if path.is_symlink() or path.is_file():
                yield name.as_posix()
            elif path.is_dir():
                folders.append(path)
