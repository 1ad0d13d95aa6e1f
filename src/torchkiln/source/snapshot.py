"""An archive or a plain folder becomes a commit of its contents."""

import lzma
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from backports import tarfile

from torchkiln.model.workspace import Workspace
from torchkiln.source.git import Repository
from torchkiln.source.seal import sealed
from torchkiln.support import events, files
from torchkiln.support.errors import refusal

NAME = "snapshots.git"
_NO_SOURCE = re.compile(r"\.git|torch-.*\.whl|libtorch-.*\.zip")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, lzma.LZMAError, zlib.error)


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
            _unpack(location, unpacked)
        except _DAMAGE as problem:
            raise refusal(
                "archive-unusable",
                f"{location} is not a whole tar or zip archive that stays inside its own folder.",
                "Download it again, or give the unpacked folder instead.",
                str(problem).splitlines(),
            ) from None
        top = list(unpacked.iterdir())
        commit = _commit_folder(
            git, top[0] if len(top) == 1 and top[0].is_dir() else unpacked, scratch
        )
        git("update-ref", ref, commit)
        return commit


def _commit_folder(store: Repository, folder: Path, scratch: Path, skip: Path | None = None) -> str:
    # Not `git add`, which obeys ignore files and stops at a nested repository.
    git = Repository(store.git_dir, folder).with_index(scratch / "index")
    listing = b"\0".join(os.fsencode(path.relative_to(folder)) for path in _contents(folder, skip))
    git("update-index", "--add", "-z", "--stdin", stdin=listing)
    return git.commit_index("Source snapshot")


def _contents(folder: Path, skip: Path | None) -> Iterator[Path]:
    for path in folder.iterdir():
        # Our own results may lie inside the source, and must not make it a new one.
        if path == skip or _NO_SOURCE.fullmatch(path.name):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _contents(path, skip)


def _unpack(archive: Path, folder: Path) -> None:
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
        return
    with zipfile.ZipFile(archive) as zipped:
        # zipfile restores neither modes nor links. Links come last, so nothing is written
        # through one.
        links = []
        for member in zipped.infolist():
            path, mode = Path(zipped.extract(member, folder)), member.external_attr >> 16
            if stat.S_ISLNK(mode):
                links.append(path)
            elif mode & stat.S_IXUSR:
                path.chmod(0o755)
        for link in links:
            destination = link.read_bytes()
            link.unlink()
            link.symlink_to(os.fsdecode(destination))
