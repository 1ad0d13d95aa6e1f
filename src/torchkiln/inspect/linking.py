"""Where each library that a wheel uses comes from."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from torchkiln.catalog import libraries
from torchkiln.catalog.libraries import is_named
from torchkiln.catalog.problems import problem
from torchkiln.formats import manylinux
from torchkiln.formats.elf import Elf
from torchkiln.formats.macho import MachO
from torchkiln.inspect.scan import Binary
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import numbers
from torchkiln.packages.loaders import Linked, loader_for
from torchkiln.packages.package import Package
from torchkiln.packages.table import owner_of
from torchkiln.packages.torch.package import TORCH
from torchkiln.packages.wheel import PackageWheel

# `baseline` is what every machine has; `system` is what the wheel says it leaves out.
Source = Literal["bundled", "static", "pip", "baseline", "driver", "system", "missing"]


@dataclass(frozen=True)
class Library:
    # A file's name without its hash, or for a static library a name such as cuBLAS.
    name: str
    source: Source
    # Its path in the wheel, or the requirement that installs it.
    origin: str | None
    needed_by: tuple[str, ...]

    @property
    def family(self) -> str:
        """What stays the same over versions, and over ways of linking."""
        component = libraries.component_of(self.name)
        return component.name if component else libraries.stem(self.name)

    def is_for_programs(self, package: Package) -> bool:
        return bool(self.needed_by) and all(map(package.is_program, self.needed_by))

    def some_users(self, package: Package) -> str:
        names = map(posixpath.basename, self.needed_by)
        return abridged(sorted(names, key=lambda name: not name.startswith(f"lib{package.name}")))


def abridged(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def read_libraries(
    wheel: PackageWheel, binaries: Sequence[Binary], features: Collection[str]
) -> tuple[Library, ...]:
    """All but the package's own. `features` are those that the build has."""
    users: dict[str, list[str]] = {b.path: [] for b in binaries if not b.is_own}
    outside: dict[str, list[str]] = {}
    for binary in binaries:
        for names in _needs(binary):
            if not (inside := _inside(names, binary, binaries, wheel)):
                outside.setdefault(_normalised(names[-1]), []).append(binary.path)
            elif inside.path in users:
                users[inside.path].append(binary.path)
    found = [
        Library(libraries.without_hash(posixpath.basename(path)), "bundled", path, tuple(paths))
        for path, paths in users.items()
    ]
    optional = [p for b in binaries for rule in libraries.opened_by(b.name) for p in rule.leave]
    optional += _only_weak(binaries)
    found += [
        Library(posixpath.basename(name), *_source_of(name, wheel, optional), tuple(paths))
        for name, paths in outside.items()
    ]
    found += _static(binaries, features, {library.family for library in found})
    return tuple(sorted(found, key=lambda library: (library.name.lower(), library.source)))


def _needs(binary: Binary) -> list[list[str]]:
    """What it needs or opens by name; each list holds alternatives."""
    opened = [names for rule in libraries.opened_by(binary.name) for names in rule.required]
    linked = {_normalised(name): name for name in [*binary.opens, *binary.linked.needed]}
    return [*([name] for name in linked.values()), *opened]


def _only_weak(binaries: Sequence[Binary]) -> set[str]:
    """What macOS loads if it is there, and does without if not."""
    images = [binary.linked for binary in binaries if isinstance(binary.linked, MachO)]
    strong = {name for image in images for name in image.needed if name not in image.weak}
    return {posixpath.basename(name) for image in images for name in set(image.weak) - strong}


def _normalised(needed: str) -> str:
    """One spelling for a DLL, whichever its users have."""
    return needed.lower() if is_named(needed, ["*.dll"]) else needed


def _inside(
    names: Sequence[str], user: Binary, binaries: Sequence[Binary], wheel: PackageWheel
) -> Binary | None:
    # On macOS a full path names that very file, unless one with that install name is loaded.
    plain = [posixpath.basename(name) if name.startswith("@") else name for name in names]
    by_name = [b for b in binaries if is_named(b.name, plain) and wheel.can_load(user.path, b.path)]
    # A library that is loaded already also answers to its soname. A program starts with none.
    loaded = [] if wheel.package.is_program(user.path) else binaries
    return next(
        iter(by_name or [b for b in loaded if is_named(b.linked.soname or "", names)]), None
    )


def _source_of(
    needed: str, wheel: PackageWheel, optional: Sequence[str]
) -> tuple[Source, str | None]:
    name = posixpath.basename(needed)
    if libraries.is_driver(name):
        return "driver", None
    if loader_for(wheel.target).is_baseline(needed) or libraries.macos_fallback(needed):
        return "baseline", None
    # No package can have a file under the hashed name of a copy.
    for requirement in wheel.active_requirements if name == libraries.without_hash(name) else ():
        if libraries.installs(requirement, name, wheel.target.cuda) or libraries.supplies(
            requirement, name
        ):
            return "pip", requirement.name
    if (owner := owner_of(name)) and owner in wheel.required_packages:
        return "pip", owner.name
    if name in wheel.provenance.get("from_torch", ()):
        return "pip", TORCH.name
    optional = [*optional, *wheel.package.optional_libraries]
    is_left = is_named(name, [*wheel.provenance.get("left_to_system", ()), *optional])
    is_left |= libraries.is_nvidia(name) and wheel.provenance.get("cuda_libs") == "system"
    return "system" if is_left else "missing", None


def _static(
    binaries: Sequence[Binary], features: Collection[str], dynamic: Collection[str]
) -> Iterator[Library]:
    own = [binary for binary in binaries if binary.is_own]
    for component in libraries.components():
        hosts = tuple(
            binary.path
            for binary in own
            if component.symbol in binary.symbols or (component.with_gpu_code and binary.gpu_code)
        )
        if (hosts or component.name in features) and component.name not in dynamic:
            yield Library(component.name, "static", None, hosts)


def oldest_glibc(cpu: str, binaries: Sequence[Binary]) -> str | None:
    """Of the oldest manylinux system that has all the symbols, those of libstdc++ included."""
    inside = {binary.name for binary in binaries}
    versions = {
        version
        for binary in binaries
        if isinstance(binary.linked, Elf)
        for name, wanted in binary.linked.versions.items()
        if manylinux.is_baseline(name) and name not in inside
        for version in wanted
    }
    if policy := manylinux.oldest_policy(cpu, [], versions):
        return policy.glibc
    own = [version.removeprefix("GLIBC_") for version in versions if version.startswith("GLIBC_")]
    return max(own, key=numbers, default=None)


def oldest_macos(binaries: Sequence[Binary]) -> str | None:
    images = [binary.linked for binary in binaries if isinstance(binary.linked, MachO)]
    newest = max(filter(None, (image.oldest_macos for image in images)), default=None)
    return f"{newest[0]}.{newest[1]}" if newest else None


def fixed_folders(linked: Linked) -> list[str]:
    """Those of its search path that do not move with the wheel."""
    return [entry for entry in linked.search_path if not entry.startswith(("$", "@"))]


def _missing(found: Sequence[Library], package: Package, of_programs: bool = False) -> list[str]:
    """What the package lacks; or what only its programs and tests do."""
    return [
        f"{library.name}, needed by {library.some_users(package)}"
        for library in found
        if library.source == "missing" and library.is_for_programs(package) == of_programs
    ]


def linking_findings(
    found: Sequence[Library], binaries: Sequence[Binary], package: Package
) -> Iterator[Finding]:
    explained = {library: libraries.problem_without(library.name) for library in found}
    for library, name in explained.items():
        if name and (lines := _missing([library], package)):
            yield error("wheel-lacks-library", problem(name).cause, problem(name).fix, lines)
    if lines := _missing([library for library in found if not explained[library]], package):
        yield error(
            "wheel-lacks-library",
            "The wheel needs libraries that it neither holds nor requires.",
            "Bundle them: repack --wheel FILE --libs FOLDER, from the wheel as the build left it.",
            lines,
        )
    if lines := _missing(found, package, of_programs=True):
        message = "Programs in the wheel need libraries that it lacks. Importing it does not."
        yield warning("program-lacks-library", message, "Repack it, if you run them.", lines)
    if drivers := [binary.path for binary in binaries if libraries.is_driver(binary.name)]:
        yield error(
            "driver-bundled",
            "The wheel holds a library that belongs to the machine's GPU driver.",
            "Repack the wheel as the build made it, before another tool added that file.",
            drivers,
        )
    yield from _macos_findings(binaries)
    traces = []
    for binary in binaries:
        if not package.is_program(binary.path):
            fixed = fixed_folders(binary.linked)
            traces += [f"{binary.path} searches {entry or 'the current folder'}" for entry in fixed]
            if isinstance(binary.linked, Elf) and binary.linked.wants_executable_stack:
                traces.append(f"{binary.path} wants an executable stack")
    if traces:
        message = (
            "Some binaries carry traces of the build machine, and may behave differently elsewhere."
        )
        yield warning("build-machine-traces", message, "repack --wheel FILE removes them.", traces)


def _macos_findings(binaries: Sequence[Binary]) -> Iterator[Finding]:
    images = {b.path: b.linked for b in binaries if isinstance(b.linked, MachO)}
    if unsigned := [path for path, image in images.items() if image.lacks_signature]:
        message = "macOS will not load some binaries: their signature is missing, or does not fit."
        yield error("signature-invalid", message, "repack --wheel FILE signs them.", unsigned)
    runtimes = [path for path in images if libraries.is_openmp(posixpath.basename(path))]
    if len(runtimes) > 1:
        message = "The wheel holds several OpenMP runtimes, and a process that starts two aborts."
        yield warning("openmp-twice", message, "repack --wheel FILE keeps one.", runtimes)
