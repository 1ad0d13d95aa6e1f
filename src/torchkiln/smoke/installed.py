"""What the binaries of an installed wheel say, read without loading them."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from torchkiln.catalog import libraries
from torchkiln.catalog import smoke as catalog
from torchkiln.formats import elf, macho, manylinux
from torchkiln.formats.content import File
from torchkiln.inspect.gpu import GpuCode, own_codes
from torchkiln.inspect.linking import oldest_glibc
from torchkiln.inspect.scan import Binary
from torchkiln.model.target import numbers
from torchkiln.packages.loaders import Linked, loader_for, naming
from torchkiln.packages.table import owner_of
from torchkiln.packages.wheel import PackageWheel

# Libraries, as against Python's modules.
_SHARED = ("lib*", "*.dll")
# torch's own functions that take or give a std::string, in each ABI. Other namespaces mislead:
# old-ABI wheels hold parts of a newer libstdc++, and new-ABI ones hold cuDNN.
_OWN_SYMBOL = rb"\0_ZNK?(?:3c10|2at|5torch|6caffe2)[^\0]*?"
_ABI_MARKS = {
    True: re.compile(_OWN_SYMBOL + rb"(?:St7__cxx1112basic_string|B5cxx11)"),
    False: re.compile(_OWN_SYMBOL + rb"RKSs"),
}


class Installed:
    def __init__(self, wheel: PackageWheel, site: Path) -> None:
        self._wheel = wheel
        self.site = site
        self._loader = loader_for(wheel.target)
        self.binaries: dict[str, Linked] = {}
        for name in wheel.members:
            if (site / name).is_file() and (binary := self._read(name)):
                self.binaries[name] = binary

    def _read(self, name: str | Path) -> Linked | None:
        loader, file = self._loader, File(self.site / name)
        with naming(str(name)):
            return loader.read(file) if loader.cpu_of(file) == loader.cpu else None

    @cached_property
    def own(self) -> dict[str, Linked]:
        """The binaries that are not NVIDIA's."""
        pairs = self.binaries.items()
        return {path: b for path, b in pairs if not libraries.is_nvidia(posixpath.basename(path))}

    @cached_property
    def needed(self) -> list[str]:
        wanted = (name for binary in self.own.values() for name in binary.needed)
        return sorted(set(map(posixpath.basename, wanted)))

    @cached_property
    def gpu_code(self) -> GpuCode:
        """Of torch's own kernels alone."""
        found = []
        for path in filter(self._wheel.package.is_own, self.binaries):
            with File(self.site / path).reader() as read:
                found.append(self._loader.gpu_code(read, self.binaries[path]))
        return GpuCode(own_codes(self._wheel, found), {}, {})

    def abi_users(self) -> dict[bool, list[str]]:
        """The names of torch's binaries whose symbols have the C++11 ABI, and the old one."""
        users: dict[bool, list[str]] = {True: [], False: []}
        for path, binary in self.own.items():
            with File(self.site / path).reader() as read:
                symbols = elf.symbol_names(read, binary) if isinstance(binary, elf.Elf) else b""
            for is_cxx11, mark in _ABI_MARKS.items():
                if mark.search(symbols):
                    users[is_cxx11].append(posixpath.basename(path))
        return users

    def locate(self, name: str) -> str:
        """A library's file in the wheel or among NVIDIA's packages; failing that, its name."""
        paths = [path for path in self.binaries if posixpath.basename(path) == name]
        paths += [
            f"{folder}/{name}" for folder in libraries.pip_folders(name, self._wheel.target.cuda)
        ]
        return next((str(self.site / path) for path in paths if (self.site / path).exists()), name)

    def missing(self) -> list[str]:
        """What is needed or opened by name, and neither in the wheel nor accounted for."""
        problems: dict[str, list[str]] = {}
        for path, binary in sorted(self.binaries.items()):
            opened = libraries.opened_by(posixpath.basename(path))
            optional = binary.weak if isinstance(binary, macho.MachO) else []
            wanted = [[name] for name in binary.needed if name not in optional]
            wanted += [patterns for rule in opened for patterns in rule.required]
            for patterns in wanted:
                if not self._holds(path, patterns) and not self._is_accounted_for(patterns[-1]):
                    problems.setdefault(patterns[-1], []).append(posixpath.basename(path))
        return [f"{name} (for {', '.join(users[:3])})" for name, users in problems.items()]

    def _holds(self, user: str, patterns: Sequence[str]) -> bool:
        # A Mach-O file names a library by its path, and an absolute one is never the wheel's.
        names = [posixpath.basename(each) for each in patterns if not each.startswith("/")]
        return any(
            libraries.is_named(posixpath.basename(name), names)
            for path, binary in self.binaries.items()
            if self._wheel.can_load(user, path)
            for name in filter(None, [path, binary.soname])
        )

    def _is_accounted_for(self, needed: str) -> bool:
        provenance, name = self._wheel.provenance, posixpath.basename(needed)
        if self._loader.is_baseline(needed) or libraries.is_driver(name):
            return True
        if {needed, name} & {
            *provenance.get("left_to_system", ()),
            *provenance.get("from_torch", ()),
        }:
            return True
        if owner_of(name) in self._wheel.required_packages:
            return True
        if libraries.is_named(name, self._wheel.package.optional_libraries):
            return True
        if any(libraries.supplies(each, name) for each in self._wheel.requires):
            return True
        by_system = provenance.get("cuda_libs") == "system"
        return libraries.is_nvidia(name) and (by_system or self.locate(name) != name)

    def shadowing_libraries(self, mapped: Iterable[str]) -> list[str]:
        """Loaded files from outside the environment, of which the wheel has its own."""
        names = map(posixpath.basename, self.binaries)
        stems = {_stem(name) for name in names if not self._loader.is_baseline(name)}
        stems |= {_stem(name) for name in self.needed if self.locate(name) != name}
        site = self.site.resolve()
        outside = [path for path in mapped if not Path(path).is_relative_to(site)]
        shared = [path for path in outside if libraries.is_named(Path(path).name, _SHARED)]
        return [p for p in shared if _stem(p) in stems and not self._loader.is_baseline(p)]

    def undeclared_libraries(self, mapped: Iterable[str], python: Path) -> list[str]:
        """Loaded libraries of this machine that nothing accounts for: they were opened by name."""
        site = self.site.resolve()
        paths = [Path(path) for path in mapped if not Path(path).is_relative_to(site)]
        outside = {path: self._read(path) for path in [*paths, python] if path.is_file()}
        needed = {name for binary in outside.values() if binary for name in binary.needed}
        return [
            str(path)
            for path, binary in outside.items()
            if binary
            for name in [binary.soname or path.name]
            if name.startswith("lib") and name not in needed
            if not (self._is_accounted_for(name) or catalog.is_loaded_by_the_system(name))
        ]

    def glibc(self) -> str:
        """What the environment needs: pip chose the other packages to suit this machine."""
        binaries = [
            Binary(path, each, None, (), frozenset()) for path, each in self.binaries.items()
        ]
        needs = [oldest_glibc(self._wheel.target.cpu, binaries) or "0"]
        for file in self.site.glob("*.dist-info/WHEEL"):
            platforms = re.findall(r"manylinux\w+", file.read_text("utf-8", "replace"))
            promised = filter(None, map(manylinux.glibc_of, platforms))
            needs.append(min(promised, key=numbers, default="0"))
        return max(needs, key=numbers)

    def build_machine_traces(self) -> list[str]:
        """Traces of the build machine in what `import torch` loads. Official wheels have some in
        their programs and tests, where they do no harm."""
        problems = []
        for path, binary in sorted(self.binaries.items()):
            if posixpath.dirname(path) in (
                "torch",
                self._wheel.package.library_folder,
                "torch.libs",
            ):
                fixed = [entry for entry in binary.search_path if not entry.startswith(("$", "@"))]
                problems += [f"{path} searches {entry or 'the current folder'}" for entry in fixed]
                if isinstance(binary, elf.Elf) and binary.wants_executable_stack:
                    problems.append(f"{path} wants an executable stack")
        return problems


def _stem(path: str) -> str:
    return libraries.without_hash(Path(path).name).partition(".")[0].lower()
