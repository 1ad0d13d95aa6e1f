"""The source before and after the patches, as two folders."""

import os
import posixpath
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from torchkiln.catalog import graft, splice
from torchkiln.model.facts import Facts
from torchkiln.routes.splice import lines
from torchkiln.routes.splice.refusals import not_the_release, unsafe
from torchkiln.routes.splice.unpacked import HEADERS, Unpacked
from torchkiln.source.assemble import tree_to_edit
from torchkiln.source.git.repository import Repository

# The compiler sees each tree under this name, in a folder of its own.
SOURCE = "kiln-source"
_SHOWN = 10
_LINK = "120000 "


@dataclass(frozen=True)
class Change:
    path: str
    # Bytes, as Latin-1. Empty for a new file.
    before: str
    after: str


class Trees:
    def __init__(self, facts: Facts, official: Unpacked, scratch: Path) -> None:
        self._official = official
        self.before, self.after = scratch / "before" / SOURCE, scratch / "after" / SOURCE
        git = self._git = Repository(scratch / "source.git").prepare()
        touched = [path for patch in facts.patches for path in patch.paths]
        # Of the submodules, only those whose headers PyTorch's own files include. An archive
        # has them already, or cannot get them.
        wanted = [] if facts.source.is_taken_for_release else [*splice.include_folders(), *touched]
        self._old = tree_to_edit(git, replace(facts, patches=()), (), wanted)
        new = tree_to_edit(git, facts, (), wanted)
        fields = git.names("diff-tree", "-r", "-z", "--name-only", self._old, new)
        self.changes = [
            self._change(path, new)
            for path in fields
            if splice.is_cpp(path) and graft.judge(path).action != "leave-out"
        ]

    def _change(self, path: str, new: str) -> Change:
        before, after = self._git.read(self._old, path), self._git.read(new, path)
        if after is None:
            raise unsafe(f"the patches remove or rename {path}")
        if before is None and splice.is_among("sources", path):
            raise unsafe(f"the patches add the source file {path}")
        if before is not None and path not in self._blobs:
            raise unsafe(f"the patches change {path}, which the build makes from {path}.in")
        return Change(path, (before or b"").decode("latin-1"), after.decode("latin-1"))

    @cached_property
    def _entries(self) -> dict[str, str]:
        rows = (row.split("\t", 1) for row in self._git.names("ls-tree", "-rz", self._old))
        return {path: entry for entry, path in rows if " blob " in entry}

    @cached_property
    def _blobs(self) -> dict[str, str]:
        blobs = {path: entry.split()[2] for path, entry in self._entries.items()}
        # A header beside its template only stands in for the one that CMake writes.
        return {
            path: blob
            for path, blob in blobs.items()
            if f"{path}.in" not in blobs or f"{HEADERS}/{path}" not in self._official.blobs
        }

    @cached_property
    def paths(self) -> list[str]:
        """Of all that is compiled, generates C++, or says how."""
        old = [path for path in self._blobs if _is_wanted(path)]
        return sorted({*old, *(change.path for change in self.changes)})

    def write(self) -> None:
        self.before.mkdir(parents=True)
        git = Repository(self._git.git_dir, self.before)
        git("read-tree", self._old)
        listing = b"\0".join(os.fsencode(path) for path in self.paths if path in self._blobs)
        git("checkout-index", "-z", "--stdin", stdin=listing)
        # `#pragma once` takes equal files of one age for the same file, which would be by chance.
        for number, path in enumerate(self.paths):
            if path in self._blobs:
                os.utime(self.before / path, (number, number), follow_symlinks=False)
        shutil.copytree(self.before, self.after, symlinks=True, copy_function=os.link)
        self.write_changes(keep_numbers=True)

    def write_changes(self, keep_numbers: bool) -> None:
        for change in self.changes:
            path, text = self.after / change.path, change.after
            if keep_numbers and change.before:
                text = lines.with_old_numbers(change.before, text)
            path.parent.mkdir(parents=True, exist_ok=True)
            # It is a link to the unpatched file.
            path.unlink(missing_ok=True)
            path.write_bytes(text.encode("latin-1"))

    def text(self, path: str) -> str:
        file = self.after / path
        return file.read_bytes().decode("latin-1") if file.is_file() else ""

    def require_release(self) -> None:
        """Every header and Python file that the wheel has too must be the same."""
        official = self._official
        common = {
            path: blob
            for name, blob in official.blobs.items()
            for path in (name, *_sources_of(name))
            if path in self._blobs and not graft.is_generated(path)
        }
        # For a link, the wheel has the file that it leads to.
        differing = sorted(
            path
            for path, blob in common.items()
            if self._blobs[path] != blob and not self._entries[path].startswith(_LINK)
        )
        if differing or not common:
            raise not_the_release(
                f"The source is not that of torch {official.wheel.version}: {len(differing)} of "
                f"the {len(common)} headers and Python files that both have are different.",
                differing[:_SHOWN],
            )

    def shipped_files(self) -> dict[str, bytes | None]:
        """The wheel's copies of the files that change, and new headers beside such."""
        official = self._official
        members, found = official.wheel.members, dict[str, bytes | None]()
        folders = {posixpath.dirname(name) for name in members}
        for change in self.changes:
            names = [
                name
                for name, blob in official.blobs.items()
                if blob == self._blobs.get(change.path)
                and f"/{change.path}".endswith(name.removeprefix(HEADERS))
            ]
            for name in (change.path, f"{HEADERS}/{change.path.removeprefix('aten/src/')}"):
                if name in members or (not change.before and posixpath.dirname(name) in folders):
                    names.append(name)
            found |= dict.fromkeys(names, change.after.encode("latin-1"))
        return found


def is_build_file(path: str) -> bool:
    return path.endswith(("CMakeLists.txt", ".cmake", ".bzl"))


def _is_wanted(path: str) -> bool:
    is_code = splice.is_cpp(path) or splice.is_among("device-code", path)
    is_code = is_code or splice.is_among("c-sources", path)
    return is_code or is_build_file(path) or splice.is_among("generator-inputs", path)


def _sources_of(member: str) -> list[str]:
    if not member.startswith(f"{HEADERS}/"):
        return []
    name = member.removeprefix(f"{HEADERS}/")
    return [name, f"aten/src/{name}"]
