"""Atomic writes, locks, and scratch folders."""

import hashlib
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import TracebackType

import webencodings
from filelock import FileLock, Timeout

from torchkiln.model.results import Finding, error
from torchkiln.support import events, progress
from torchkiln.support.errors import Failure, KilnError
from torchkiln.support.watchdog import if_killed

# A full disk may show this much free, since a tool that fails removes its output.
_MIN_FREE_BYTES = 32 << 20
_OPEN_FILES = Path("/proc/self/fd")
_LONG_PATH_PREFIX = "\\\\?\\"


def read_text(path: Path) -> str:
    """A user's file as text with its line ends kept, whichever way their editor saved it."""
    text: str = webencodings.decode(path.read_bytes(), "utf-8", "surrogateescape")[0]
    return text


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())


@contextmanager
def _temporary_name(folder: Path) -> Iterator[Path]:
    """For a file that will be renamed. Whatever still has this name afterwards is deleted."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder.absolute() / f".torchkiln-{uuid.uuid4().hex}"
    with if_killed(partial(os.unlink, path)):
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


class Draft:
    """A file that appears in its folder only when `publish` gives it a name."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cleanup = ExitStack()
        self._temporary = self._cleanup.enter_context(_temporary_name(folder))
        try:
            # With no name at all, not even a kill -9 leaves anything behind.
            self.file = os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
        except (AttributeError, OSError):
            self.file = self._temporary.open("x+b")

    def __enter__(self) -> "Draft":
        return self

    def __exit__(
        self, kind: object, problem: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._cleanup:
            self.file.close()

    def publish(self, name: str) -> Path:
        self.file.flush()
        if not self._temporary.exists():
            # Only linkat follows the link in /proc, and only a dir_fd makes Python call it.
            descriptor = self.file.fileno()
            os.link(_OPEN_FILES / str(descriptor), self._temporary, src_dir_fd=descriptor)
        # Windows renames no file that is open.
        self.file.close()
        return self._temporary.replace(self._folder / name)


def write_whole(path: Path, text: str) -> None:
    with Draft(path.parent) as draft:
        draft.file.write(text.encode())
        draft.publish(path.name)


def deliver(file: Path, folder: Path) -> Path:
    """Puts a finished file into `folder`, by a rename inside it."""
    destination = folder / file.name
    if destination.exists() and destination.samefile(file):
        return destination
    with _temporary_name(folder) as temporary, suppress(OSError):
        temporary.hardlink_to(file)
        return temporary.replace(destination)
    with Draft(folder) as draft, file.open("rb") as source:
        shutil.copyfileobj(source, draft.file, 1 << 20)
        return draft.publish(file.name)


def remove(path: Path) -> None:
    if sys.platform == "win32":
        path = _made_deletable(path)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _made_deletable(path: Path) -> Path:
    """Windows deletes no read-only file, as git's are, and without this prefix no long path."""
    absolute = os.path.abspath(path)  # noqa: PTH100 (resolve would follow a link)
    if not absolute.startswith(_LONG_PATH_PREFIX):
        is_share = absolute.startswith("\\\\")
        absolute = _LONG_PATH_PREFIX + (f"UNC{absolute[1:]}" if is_share else absolute)
    for each in (Path(absolute), *Path(absolute).rglob("*")):
        if each.is_file() and not os.access(each, os.W_OK):
            each.chmod(stat.S_IWRITE)
    return Path(absolute)


def _lock_for(path: Path) -> FileLock:
    return FileLock(path.with_name(path.name + ".lock"))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds `path` against other commands. The lock dies with its holder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = _lock_for(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        events.step("wait", f"another command is using {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def require_space(folder: Path, *earlier: Finding) -> None:
    if shutil.disk_usage(nearest_existing(folder)).free < _MIN_FREE_BYTES:
        disk = next(filter(os.path.ismount, [folder, *folder.resolve().parents]))
        fix = "Free some space, and run the command again. TORCHKILN_HOME moves the workspace."
        raise Failure(*earlier, error("disk-full", f"The disk {disk} is full.", fix))


@contextmanager
def noting_a_full_disk(folder: Path) -> Iterator[None]:
    """Adds `disk-full` to an error. Many tools hide it: CMake says that it cannot find OpenMP."""
    try:
        yield
    except KilnError as problem:
        # One without findings has had them reported already.
        if problem.findings and not any(f.id.startswith("disk-") for f in problem.findings):
            require_space(folder, *problem.findings)
        raise


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A temporary folder. Those that killed runs left, gigabytes at times, are removed first."""
    for old in parent.glob("*/"):
        with suppress(Timeout, OSError), _lock_for(old).acquire(blocking=False):
            _discard(old)
    folder = parent / uuid.uuid4().hex[:12]
    with locked(folder):
        folder.mkdir()
        try:
            with noting_a_full_disk(folder):
                yield folder
        finally:
            # Some disks take minutes over an installed torch.
            with progress.reporting("clean", "removing temporary files"):
                _discard(folder)


def _discard(folder: Path) -> None:
    shutil.rmtree(_made_deletable(folder) if sys.platform == "win32" else folder, True)
    # Windows deletes no open file; there the lock removes its own when it is released.
    with suppress(FileNotFoundError, PermissionError):
        Path(_lock_for(folder).lock_file).unlink()
