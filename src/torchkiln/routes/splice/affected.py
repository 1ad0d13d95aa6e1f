"""Which files the patches can affect, and which library has each."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torchkiln.catalog import splice
from torchkiln.routes.splice.declarations import changed_functions
from torchkiln.routes.splice.refusals import unsafe
from torchkiln.routes.splice.trees import Change, Trees, is_build_file
from torchkiln.routes.splice.unpacked import HEADERS, Unpacked

# Anywhere in a line, since the code generators have them in strings.
_INCLUDE = re.compile(r'#\s*include\s*\\?([<"])([^<>"\n\\]+)')
_PASTED = re.compile(r"(\w\w+)\s*##|##\s*(\w\w+)")
# One file that stands for all that the build generates.
_GENERATED = "<generated>"
# And one for MKL's headers.
_MKL, _OF_MKL = "<mkl>", re.compile(r"mkl(_\w+)?\.h")
_SHOWN = 10


@dataclass(frozen=True)
class Unit:
    """One run of the compiler in the official build."""

    path: str
    library: str
    # The kind of CPU, for a kernel that is compiled for several.
    variant: str | None = None

    @property
    def file_name(self) -> str:
        name = posixpath.basename(self.path)
        return f"{name}.{self.variant}.cpp" if self.variant else name

    @property
    def needs_newer_cpu(self) -> bool:
        return self.variant not in (None, splice.BASELINE)

    def __str__(self) -> str:
        return f"{self.path} for {self.variant}" if self.variant else self.path


class Sources:
    """Reads `#include` lines without their conditions, so it errs towards too many files."""

    def __init__(self, trees: Trees, official: Unpacked) -> None:
        self._trees, self._official = trees, official
        self.texts = {path: trees.text(path) for path in trees.paths if not is_build_file(path)}
        generated = [path for path in self.texts if splice.is_among("generator-inputs", path)]
        for member in official.blobs:
            name = member.removeprefix(f"{HEADERS}/")
            if name != member and not {name, f"aten/src/{name}"} & self.texts.keys():
                self.texts[member] = (official.folder / member).read_bytes().decode("latin-1")
                generated.append(member)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in self.texts:
            self._by_name[posixpath.basename(path)].append(path)
        self._includers: dict[str, set[str]] = defaultdict(set)
        for path, text in self.texts.items():
            for bracket, name in _INCLUDE.findall(text):
                for header in self._resolve(path, name, is_quoted=bracket == '"'):
                    self._includers[header].add(path)
        for path in generated:
            self._includers[path].add(_GENERATED)

    def _resolve(self, user: str, name: str, is_quoted: bool) -> list[str]:
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(user), name))
        if is_quoted and beside in self.texts:
            return [beside]
        if _OF_MKL.fullmatch(name) and name not in self._by_name:
            return [_MKL]
        name = re.sub(r"^(\.\.?/)+", "", name)
        named = self._by_name.get(posixpath.basename(name), [])
        if is_quoted or "/" in name:
            return [path for path in named if f"/{path}".endswith(f"/{name}")]
        folders = [*splice.include_folders(), "torch/csrc", HEADERS]
        return [path for path in named if (posixpath.dirname(path) or ".") in folders]

    def _with_includers(self, paths: Iterable[str]) -> set[str]:
        found = set(paths)
        queue = list(found)
        for path in queue:
            queue += self._includers[path] - found
            found |= self._includers[path]
        return found

    def _naming(self, names: set[str]) -> Iterator[str]:
        """Also the files that could make one of the names with `##`."""
        word = re.compile(rf"\b(?:{'|'.join(names)})\b")
        for path, text in self.texts.items():
            is_named = any(name in text for name in names) and word.search(text)
            if is_named or _could_paste(text, names):
                yield path

    def _reach(self, change: Change) -> set[str]:
        everyone = self._with_includers([change.path])
        if splice.is_among("sources", change.path):
            return everyone
        names = changed_functions(change.before, change.after)
        if names is None or _could_paste(change.before + change.after, names):
            return everyone
        users = set(self._naming(names)) - {change.path} if names else set()
        return everyone & self._with_includers(users)

    def units(self) -> list[Unit]:
        found: dict[str, list[Unit]] = {}
        for change in self._trees.changes:
            reach = self._reach(change)
            files = sorted(filter(self._is_compiled, reach))
            how = f"the change to {change.path} can affect"
            if device := [path for path in files if splice.is_among("device-code", path)]:
                raise unsafe(f"{how} device code", device[:_SHOWN])
            if plain_c := [path for path in files if splice.is_among("c-sources", path)]:
                raise unsafe(f"{how} {plain_c[0]}, and a splice compiles no C")
            if _GENERATED in reach:
                raise unsafe(f"{how} code that the build generates")
            found |= {path: self._units_of(path, change) for path in files}
        units = [unit for each in found.values() for unit in each]
        if len(units) > splice.most_files():
            message = f"the patches can affect {len(units)} files, too many to compile twice"
            raise unsafe(message, list(found)[:_SHOWN])
        # As in the official link, where the first copy of an inline function is the one kept.
        order = [None, *splice.variants()]
        return sorted(units, key=lambda unit: (order.index(unit.variant), unit.path))

    def unread_headers(self, units: Iterable[Unit]) -> list[Unit]:
        """The changed ones that a full compile would read, and that none of these includes."""
        compiled, found = {unit.path for unit in units}, []
        for path in (change.path for change in self._trees.changes):
            readers = self._with_includers([path])
            if readers.isdisjoint(compiled) and any(map(self._is_compiled, readers)):
                found += [Unit(path, library) for library in splice.libraries_for(path)[-1:]]
        return found

    def needs_mkl(self, units: Iterable[Unit]) -> bool:
        return not self._with_includers([_MKL]).isdisjoint(unit.path for unit in units)

    def _is_compiled(self, path: str) -> bool:
        is_source = splice.is_among("sources", path) or splice.is_among("c-sources", path)
        if not is_source and not path.endswith(".cu"):
            return False
        if splice.is_among("never-built", path) or splice.is_among("generator-inputs", path):
            return False
        return self._official.wheel.target.has_cuda or not splice.is_among("only-with-cuda", path)

    def _units_of(self, path: str, change: Change) -> list[Unit]:
        candidates = [
            Unit(path, library, variant)
            for library in splice.libraries_for(path)
            for variant in (splice.variants() if "/cpu/" in path else [])
        ]
        candidates = self._present(candidates) or self._present(
            Unit(path, library) for library in splice.libraries_for(path)
        )
        if len({unit.library for unit in candidates}) > 1:
            is_binding = f'"{path}"' in self._binding_lists()
            candidates = [u for u in candidates if splice.uses_python(u.library) == is_binding]
        # A source file may be only ever included, and its includers are compiled.
        includers = list(filter(self._is_compiled, self._with_includers([path]) - {path}))
        if posixpath.basename(path) in map(posixpath.basename, includers):
            candidates = list(filter(self._has_namesake, candidates))
        if not candidates and not includers:
            what = "the patches change" if path == change.path else f"{change.path} can affect"
            raise unsafe(f"{what} {path}, which is in none of {', '.join(splice.libraries())}")
        return candidates

    def _present(self, units: Iterable[Unit]) -> list[Unit]:
        libraries = self._official.libraries
        return [unit for unit in units if unit.file_name in libraries[unit.library].file_names]

    def _has_namesake(self, unit: Unit) -> bool:
        return len(self._official.libraries[unit.library].locals_of(unit.file_name)) > 1

    def _binding_lists(self) -> str:
        files, pattern = splice.binding_lists()
        return "".join(re.findall(pattern, "\n".join(map(self._trees.text, files))))


def _could_paste(text: str, names: set[str]) -> bool:
    halves = _PASTED.findall(text) if "##" in text else []
    return any(
        (start and name.startswith(start)) or (end and name.endswith(end))
        for start, end in halves
        for name in names
    )
