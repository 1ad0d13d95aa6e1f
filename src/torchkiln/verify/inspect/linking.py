"""Where each library that a wheel uses comes from."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement

from torchkiln.catalog import libraries
from torchkiln.catalog.rows import matches
from torchkiln.formats import manylinux
from torchkiln.formats.content import FormatError
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import numbers
from torchkiln.verify.inspect.scan import Binary
from torchkiln.wheels.torch_wheel import TorchWheel

# `baseline` is what every manylinux system has; `system` is what the wheel says it leaves out.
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
        return component.name if component else self.name.partition(".so")[0]

    @property
    def is_for_programs(self) -> bool:
        return bool(self.needed_by) and all(map(libraries.is_program, self.needed_by))

    @property
    def some_users(self) -> str:
        names = map(posixpath.basename, self.needed_by)
        return a_few(sorted(names, key=lambda name: not name.startswith("libtorch")))


def a_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def active_requirements(wheel: TorchWheel) -> list[Requirement]:
    """Those that pip installs with the wheel on Linux, when no extra is asked for."""
    try:
        markers = wheel.target.markers
        return [each for each in wheel.requires if not each.marker or each.marker.evaluate(markers)]
    except (UndefinedComparison, UndefinedEnvironmentName) as problem:
        raise FormatError(f"{wheel.path.name} has a bad requirement: {problem}") from None


def read_libraries(
    wheel: TorchWheel, binaries: Sequence[Binary], features: Collection[str]
) -> tuple[Library, ...]:
    """All but torch's own. `features` are those that the build has."""
    users: dict[str, list[str]] = {b.path: [] for b in binaries if not libraries.is_own(b.path)}
    outside: dict[str, list[str]] = {}
    for binary in binaries:
        for names in _wants(binary):
            if not (inside := _inside(names, binary, binaries)):
                outside.setdefault(names[-1], []).append(binary.path)
            elif inside.path in users:
                users[inside.path].append(binary.path)
    found = [
        Library(libraries.without_hash(posixpath.basename(path)), "bundled", path, tuple(paths))
        for path, paths in users.items()
    ]
    optional = [p for b in binaries for rule in libraries.opened_by(b.name) for p in rule.leave]
    requirements = active_requirements(wheel)
    found += [
        Library(name, *_supplier(name, wheel, requirements, optional), tuple(paths))
        for name, paths in outside.items()
    ]
    found += _static(binaries, features, {library.family for library in found})
    return tuple(sorted(found, key=lambda library: (library.name.lower(), library.source)))


def _wants(binary: Binary) -> list[list[str]]:
    """What it needs or opens by name; each list holds alternatives."""
    opened = [names for rule in libraries.opened_by(binary.name) for names in rule.required]
    return [*([name] for name in binary.elf.needed), *opened]


def _inside(names: Sequence[str], user: Binary, binaries: Sequence[Binary]) -> Binary | None:
    by_name = [binary for binary in binaries if matches(binary.name, names)]
    # A library that torch has loaded also answers to its soname. A program starts with none.
    loaded = [] if libraries.is_program(user.path) else binaries
    return next(iter(by_name or [b for b in loaded if matches(b.elf.soname or "", names)]), None)


def _supplier(
    name: str, wheel: TorchWheel, requirements: Sequence[Requirement], optional: Sequence[str]
) -> tuple[Source, str | None]:
    if libraries.is_driver(name):
        return "driver", None
    if manylinux.is_baseline(name):
        return "baseline", None
    # No package can have a file under the hashed name of a copy.
    for requirement in requirements if name == libraries.without_hash(name) else ():
        if libraries.installs(requirement, name, wheel.target.cuda):
            return "pip", requirement.name
    is_left = name in wheel.provenance.get("left_to_system", ()) or matches(name, optional)
    is_left |= libraries.is_nvidia(name) and wheel.provenance.get("cuda_libs") == "system"
    return "system" if is_left else "missing", None


def _static(
    binaries: Sequence[Binary], features: Collection[str], dynamic: Collection[str]
) -> Iterator[Library]:
    own = [binary for binary in binaries if libraries.is_own(binary.path)]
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
        for name, wanted in binary.elf.versions.items()
        if manylinux.is_baseline(name) and name not in inside
        for version in wanted
    }
    if policy := manylinux.oldest_policy(cpu, [], versions):
        return policy.glibc
    own = [version.removeprefix("GLIBC_") for version in versions if version.startswith("GLIBC_")]
    return max(own, key=numbers, default=None)


def _missing(found: Sequence[Library], of_programs: bool = False) -> list[str]:
    """What torch lacks; or what only its programs and tests do."""
    return [
        f"{library.name}, needed by {library.some_users}"
        for library in found
        if library.source == "missing" and library.is_for_programs == of_programs
    ]


def linking_findings(found: Sequence[Library], binaries: Sequence[Binary]) -> Iterator[Finding]:
    if lines := _missing(found):
        yield error(
            "wheel-lacks-library",
            "The wheel needs libraries that it neither holds nor requires.",
            "Bundle them: repack --wheel FILE --libs FOLDER, from the wheel as the build left it.",
            lines,
        )
    if lines := _missing(found, of_programs=True):
        message = "Programs in the wheel need libraries that it lacks. `import torch` does not."
        yield warning("program-lacks-library", message, "Repack it, if you run them.", lines)
    if drivers := [binary.path for binary in binaries if libraries.is_driver(binary.name)]:
        yield error(
            "driver-bundled",
            "The wheel holds a library that belongs to the machine's GPU driver.",
            "Repack the wheel as the build made it, before another tool added that file.",
            drivers,
        )
    traces = []
    for binary in binaries:
        if not libraries.is_program(binary.path):
            fixed = [entry for entry in binary.elf.search_path if not entry.startswith("$")]
            traces += [f"{binary.path} searches {entry or 'the current folder'}" for entry in fixed]
            traces += [
                f"{binary.path} wants an executable stack"
            ] * binary.elf.wants_executable_stack
    if traces:
        message = (
            "Some binaries carry traces of the build machine, and may act otherwise elsewhere."
        )
        yield warning("build-machine-traces", message, "repack --wheel FILE removes them.", traces)
