"""Everything that a wheel's binaries need, found as the loader would find it."""

import posixpath
import shlex
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from packaging.requirements import Requirement

from torchkiln.builders.runner import Libraries
from torchkiln.catalog import libraries
from torchkiln.catalog.libraries import is_named
from torchkiln.catalog.problems import problem
from torchkiln.formats import macho
from torchkiln.formats.content import Content, TextSearch
from torchkiln.formats.zip_reader import Member
from torchkiln.formats.zip_writer import WORKERS
from torchkiln.inspect import segments
from torchkiln.model.packing import Packing
from torchkiln.model.results import Finding, error
from torchkiln.packages.loaders import ORIGIN, Linked, folder_of, loader_for, naming
from torchkiln.packages.table import owner_of
from torchkiln.packages.torch.package import TORCH
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import PackageWheel
from torchkiln.repack import macos, runtime
from torchkiln.repack.binaries import Binary, Closure
from torchkiln.repack.library_folders import THIS_MACHINE, Folder, LibraryFolder
from torchkiln.repack.scan_cache import Binaries, ScanCache
from torchkiln.support import events
from torchkiln.support.errors import Refusal, refusal


@dataclass(frozen=True)
class Search:
    """Where to look: `first`, then each file's own search path, then `last`."""

    first: Sequence[LibraryFolder] = ()
    last: Sequence[LibraryFolder] = ()
    # Whose folders a search path names; None if it is not to be followed.
    linked_in: Libraries | None = THIS_MACHINE
    scan_cache: ScanCache | None = None
    # The torch that a package is for. Nothing that it brings along is bundled.
    torch: TorchWheel | None = None
    # What takes the place of some of the wheel's own libraries.
    instead: Mapping[str, Content] = field(default_factory=dict)


def find_closure(
    wheel: PackageWheel,
    members: Sequence[Member],
    search: Search,
    packing: Packing,
    requires: Sequence[Requirement] = (),
) -> Closure:
    """Also verifies `members`, and each library that it takes from a wheel, in the same pass.
    `requires` is what will be installed with the result."""
    pool = ThreadPoolExecutor(WORKERS)
    try:
        closure = _Resolver(wheel, search, packing, requires, pool).run(members)
    finally:
        pool.shutdown(cancel_futures=True)
    if wheel.target.system == "macos":
        return macos.with_one_openmp(closure, wheel.package)
    return closure


class _Resolver:
    def __init__(
        self,
        wheel: PackageWheel,
        search: Search,
        packing: Packing,
        requires: Sequence[Requirement],
        pool: ThreadPoolExecutor,
    ) -> None:
        self._loader = loader_for(wheel.target)
        self._requires = requires
        self._wheel = wheel
        self._search = search
        self._packing = packing
        self._pool = pool
        self._folder = cache(partial(Folder, files=search.linked_in or THIS_MACHINE))
        self._binaries: dict[str, Binary] = {}
        self._queue: deque[Binary] = deque()
        self._excluded: set[str] = set()
        self._from_torch: set[str] = set()
        # For each library that was not found: who needs it, and where we looked.
        self._missing: dict[str, tuple[list[str], dict[str, None]]] = {}
        self._rejected: dict[str, dict[str, None]] = {}

    def run(self, members: Sequence[Member]) -> Closure:
        scan_cache = self._search.scan_cache
        # Only with pip do the large libraries stay as they are; an edit has to read them anyway.
        known = scan_cache.load() if scan_cache and self._packing.cuda_libs == "pip" else None
        # The largest first, so that no core is left alone with one at the end.
        for member in sorted(members, key=lambda member: -member.size):
            if known is None:
                self._add_member(member)
            else:
                self._add_cached(member, known)
        of_wheel = dict(self._binaries)
        for path, content in self._search.instead.items():
            parsed = self._pool.submit(self._parse, content, path, lambda _: None)
            self._binaries[path] = Binary(path, content, parsed)
        self._queue.extend(sorted(self._binaries.values(), key=lambda root: root.content.size))
        done = 0
        while self._queue:
            binary = self._queue.popleft()
            if binary.linked:
                for needed in binary.linked.needed:
                    self._need(binary, needed)
                self._open_by_name(binary)
            done += 1
            events.progress("reading libraries", done, len(self._binaries))
        if scan_cache and known is None:
            scan_cache.save({path: binary.linked for path, binary in of_wheel.items()})
        problems = list(map(self._not_found, sorted(self._missing)))
        if broken := self._misaligned():
            problems.append(segments.misaligned(broken))
        if problems:
            raise Refusal(*problems)
        # Whichever file is loaded first must bring in the wheel's own copy.
        folder = self._wheel.package.library_folder
        own = {name for name in runtime.LIBRARIES if f"{folder}/{name}" in self._binaries}
        for binary in self._binaries.values():
            if binary.elf and own.intersection(binary.elf.needed):
                binary.uses.add(folder)
        return Closure(self._binaries, self._excluded, from_torch=self._from_torch)

    def _misaligned(self) -> list[str]:
        """A program that does not start is no reason to refuse the wheel."""
        return [
            f"{binary.source_name} in {binary.bundled_from.label}" if binary.bundled_from else path
            for path, binary in sorted(self._binaries.items())
            if binary.elf and binary.elf.is_misaligned and not self._wheel.package.is_program(path)
        ]

    def _parse(
        self, content: Content, label: str, verify: Callable[[int | None], None]
    ) -> Linked | None:
        with naming(label):
            return self._loader.read(content, verify)

    def _add_cached(self, member: Member, known: Binaries) -> None:
        self._wheel.trust(member)
        if member.name in known:
            parsed = self._pool.submit(known.get, member.name)
            self._binaries[member.name] = Binary(member.name, member, parsed)

    def _add_member(self, member: Member) -> None:
        with naming(member.name):
            cpu = self._loader.cpu_of(member)
        if cpu is None:
            self._wheel.verify(member)
            return
        if cpu != self._wheel.target.cpu:
            raise refusal(
                "library-wrong-cpu",
                f"{member.name} is for {cpu}, and the wheel is for {self._wheel.target.cpu}.",
                f"Build the wheel again without it, or with one for {self._wheel.target.cpu}.",
            )
        if libraries.is_driver(posixpath.basename(member.name)):
            raise refusal(
                "driver-bundled",
                f"The wheel holds {member.name}, which belongs to the machine's GPU driver.",
                "Repack the wheel as the build made it, before another tool added that file.",
            )
        verify = partial(self._wheel.verify, member)
        parsed = self._pool.submit(self._parse, member, member.name, verify)
        self._binaries[member.name] = Binary(member.name, member, parsed)

    def _need(self, binary: Binary, needed: str) -> None:
        name = posixpath.basename(needed)
        # Only on Linux can a wheel's copy take the place of one of the system's.
        if libraries.is_driver(name) or (not binary.elf and self._loader.is_baseline(needed)):
            return
        # The folder that the name itself gives, if any.
        beside = [posixpath.dirname(needed)]
        if inside := self._inside(binary, [name], beside):
            binary.links[needed] = inside.path
            binary.uses.add(posixpath.dirname(inside.path))
        elif of_torch := self._folders_of_torch(name):
            self._from_torch.add(name)
            binary.uses.update(of_torch)
        elif not (self._is_supplied(binary, needed) or self._is_left_out(binary, name)):
            binary.links[needed] = self._bundled_path(binary, name)
            is_weak = isinstance(binary.linked, macho.MachO) and needed in binary.linked.weak
            folders = [*self._folders_along(binary, beside), *self._search_order(binary)]
            is_required = not is_weak and not libraries.macos_fallback(needed)
            self._bundle(binary, [name], folders, is_required)

    def _folders_of_torch(self, name: str) -> list[str]:
        if self._search.torch:
            return self._search.torch.folders_with(name)
        # A second repack goes by what the first one found.
        was_found = name in self._wheel.provenance.get("from_torch", ())
        return [TORCH.library_folder] if was_found else []

    def _bundled_path(self, user: Binary, name: str) -> str:
        return posixpath.join(self._wheel.library_folder_for(user.path), name)

    def _is_supplied(self, binary: Binary, needed: str) -> bool:
        """By every system, or by a requirement."""
        cpu, glibc, name = self._wheel.target.cpu, self._packing.glibc, posixpath.basename(needed)
        if binary.elf and runtime.must_be_bundled(name, binary.elf, cpu, glibc):
            return False
        return (
            self._loader.is_baseline(needed)
            or any(libraries.supplies(requirement, name) for requirement in self._requires)
            or owner_of(name) in self._wheel.required_packages
        )

    def _open_by_name(self, binary: Binary) -> None:
        # A part must be of the opener's own version, so the opener's folder comes first.
        beside = [binary.bundled_from] if binary.bundled_from else []
        for opened in libraries.opened_by(binary.name):
            binary.uses.add(posixpath.dirname(binary.path))
            binary.optional_needs += tuple(opened.leave)
            for patterns in opened.required:
                if not self._inside(binary, patterns) and not self._is_left_out(
                    binary, patterns[-1]
                ):
                    self._bundle(binary, patterns, [*beside, *self._search_order(binary)])
            for folder in beside:
                for name in folder.names:
                    if is_named(name, opened.optional) and not self._is_left_out(binary, name):
                        self._add_library(binary, folder, name, name)
            for name in opened.wanted:
                if not self._inside(binary, [name]) and not self._is_left_out(binary, name):
                    self._bundle(binary, [name], [*beside, *self._search_order(binary)], False)
            for alias, patterns in opened.aliases.items():
                if not self._inside(binary, [alias]) and not self._is_left_out(binary, alias):
                    self._alias(binary, alias, patterns)
        for rule in libraries.sometimes_opened_by(binary.name):
            # Only a file that lacks the library is worth another pass.
            if rule.library in self._missing or self._inside(binary, [rule.library]):
                continue
            search = TextSearch(rule.marks)
            for chunk in binary.content.chunks():
                search.feed(chunk)
            if rule.is_needed(search.found) and not self._is_left_out(binary, rule.library):
                self._bundle(binary, [rule.library], [*beside, *self._search_order(binary)])

    def _alias(self, opener: Binary, alias: str, patterns: list[str]) -> None:
        """A wheel cannot hold links, so the second name is a copy."""
        if not self._inside(opener, patterns):
            self._bundle(opener, patterns, self._search_order(opener), is_required=False)
        if real := self._inside(opener, patterns):
            self._copy(real, alias, opener)

    def _copy(self, real: Binary, name: str, user: Binary) -> Binary:
        path = self._bundled_path(user, name)
        copy = Binary(path, real.content, real.parsed, real.bundled_from, real.source_name)
        copy.uses.add(posixpath.dirname(path))
        self._binaries[path] = copy
        self._queue.append(copy)
        return copy

    def _is_left_out(self, binary: Binary, name: str) -> bool:
        # A second copy of torch's libraries in a process would crash it.
        is_of_other_package = owner_of(name) not in (None, self._wheel.package)
        optional = [*binary.optional_needs, *self._wheel.package.optional_libraries]
        if is_of_other_package or is_named(name, [*self._packing.exclude, *optional]):
            self._excluded.add(name)
            return True
        if libraries.is_nvidia(name) and self._packing.cuda_libs in ("pip", "system"):
            binary.nvidia_left_out.add(name)
            return True
        return False

    def _inside(
        self, binary: Binary, patterns: Sequence[str], first: Sequence[str] = ()
    ) -> Binary | None:
        """One that the loader cannot reach where it lies is copied to where it can."""
        candidates = [other for other in self._binaries.values() if is_named(other.name, patterns)]
        if not candidates and not self._loader.is_baseline(patterns[0]):
            # Official wheels put a hash in a copy's file name, and leave its soname as it was.
            stem = patterns[0].partition(".")[0]
            renamed = [
                other for other in self._binaries.values() if other.name.startswith(f"{stem}-")
            ]
            candidates = [o for o in renamed if o.elf and o.elf.soname == patterns[0]]
        entries = (
            [*first, *binary.linked.search_path]
            if binary.linked and not binary.bundled_from
            else []
        )
        order = [folder_of(entry, binary.path) for entry in entries]
        order.append(self._wheel.library_folder_for(binary.path))

        def rank(other: Binary) -> tuple[bool, int, str]:
            folder = posixpath.dirname(other.path)
            place = order.index(folder) if folder in order else len(order)
            return not self._wheel.can_load(binary.path, other.path), place, other.path

        best = min(candidates, key=rank, default=None)
        return self._copy(best, best.name, binary) if best and rank(best)[0] else best

    def _folders_along(self, binary: Binary, entries: Sequence[str]) -> list[LibraryFolder]:
        if not self._search.linked_in:
            return []
        if isinstance(binary.bundled_from, Folder):
            home = binary.bundled_from.label
            entries = [ORIGIN.sub(lambda _: home, entry) for entry in entries]
        return [self._folder(Path(entry)) for entry in entries if Path(entry).is_absolute()]

    def _own_folders(self, binary: Binary) -> list[LibraryFolder]:
        return self._folders_along(binary, binary.linked.search_path if binary.linked else [])

    def _search_order(self, binary: Binary) -> list[LibraryFolder]:
        inherited = () if binary.elf and binary.elf.has_runpath else binary.inherited
        return [*self._search.first, *self._own_folders(binary), *inherited, *self._search.last]

    def _bundle(
        self,
        binary: Binary,
        patterns: Sequence[str],
        folders: Iterable[LibraryFolder],
        is_required: bool = True,
    ) -> None:
        looked: dict[str, None] = {}
        for folder in folders:
            looked[folder.label] = None
            for pattern in patterns:
                for name in [name for name in folder.names if is_named(name, [pattern])]:
                    if self._add_library(binary, folder, name, patterns[-1]):
                        return
        if is_required:
            users, places = self._missing.setdefault(patterns[-1], ([], {}))
            users.append(binary.path)
            # For the case that another file's search path leads to it later.
            binary.uses.add(self._wheel.library_folder_for(binary.path))
            places.update(looked)

    def _add_library(self, user: Binary, folder: LibraryFolder, name: str, asked_as: str) -> bool:
        path = self._bundled_path(user, name)
        if path not in self._binaries:
            content = folder.open(name)
            label = f"{name} in {folder.label}"
            with naming(label):
                cpu = self._loader.cpu_of(content)
            if cpu != self._wheel.target.cpu:
                # The loader passes such a file over too.
                self._rejected.setdefault(asked_as, {})[f"{label} is for {cpu or 'no CPU'}"] = None
                return False
            parsed = self._pool.submit(self._parse, content, label, partial(folder.verify, name))
            passed_on = [] if user.elf and user.elf.has_runpath else self._own_folders(user)
            inherited = (*passed_on, *user.inherited)
            binary = Binary(path, content, parsed, folder, name, inherited, user.optional_needs)
            self._binaries[path] = binary
            self._queue.append(binary)
            # Another file's search path led to it, and the loader would have reused it.
            self._missing.pop(asked_as, None)
        user.uses.add(posixpath.dirname(path))
        return True

    def _not_found(self, name: str) -> Finding:
        users, places = self._missing[name]
        looked = f"looked in {', '.join(places) or 'the wheel alone'}"
        evidence = [f"needed by {', '.join(sorted(users))}", looked]
        modes = "pip or system" if self._wheel.target.system == "linux" else "system"
        other_way = f"--cuda-libs {modes}" if libraries.is_nvidia(name) else "the config's exclude"
        fix = (
            f"Install it, or leave it out with {other_way}. Or name a folder that has it: "
            f"repack --wheel {shlex.quote(str(self._wheel.path))} --libs FOLDER"
        )
        if rejected := self._rejected.get(name):
            message = f"{name} was found, but not for {self._wheel.target.cpu}."
            return error("library-wrong-cpu", message, fix, [*rejected, *evidence])
        if known := libraries.problem_without(name):
            message = f"{name} was not found. {problem(known).cause}"
            return error("library-missing", message, problem(known).fix, evidence)
        return error("library-missing", f"{name} was not found.", fix, evidence)
