"""From the compared files to the edits of each library."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any

from torchkiln.builders import pythons
from torchkiln.catalog import splice
from torchkiln.formats.content import Edit
from torchkiln.formats.elf_extend import Import, extend
from torchkiln.formats.elf_library import Library
from torchkiln.formats.elf_object import STB_GLOBAL, Symbol
from torchkiln.model.workspace import Workspace
from torchkiln.routes.splice import guard
from torchkiln.routes.splice.compiler import Compiler
from torchkiln.routes.splice.guard import Compared
from torchkiln.routes.splice.link import Linked, link
from torchkiln.routes.splice.refusals import Unsafe
from torchkiln.routes.splice.unpacked import Unpacked


@dataclass(frozen=True)
class Joined:
    edits: list[Edit]
    # For the provenance, and through that for smoke.
    record: dict[str, Any]


class Joiner:
    def __init__(self, official: Unpacked, compiler: Compiler, workspace: Workspace) -> None:
        self._official, self._compiler, self._workspace = official, compiler, workspace
        self._new_exports: dict[str, set[str]] = {}
        self._needed = cache(self._open)

    def run(self, compared: Sequence[Compared]) -> dict[str, Joined]:
        joined, withdrawn = {}, list[Symbol]()
        for name, library in self._official.libraries.items():
            files = [each for each in compared if each.unit.library == name]
            self._require_nowhere_else(name, files)
            guard.require_no_stale_copy(library, files, compared)
            decision = guard.decide(library, files)
            imported = [each for each in withdrawn if each.name in library.dynamic]
            for symbol in [*decision.removed, *imported]:
                guard.require_unused(library, files, symbol)
            withdrawn += [each for each in decision.removed if each.name in library.dynamic]
            if decision.added or decision.removed or imported:
                linked = link(library, files, decision, partial(self._provide, name))
                linked.extension.withdrawn = {each.name for each in withdrawn}
                self._new_exports[name] = {each.name for each in linked.extension.exports}
                record = self._record(library, linked, decision.removed)
                joined[name] = Joined(extend(library, linked.extension), record)
        if withdrawn and (users := self._official.others_naming({s.name for s in withdrawn})):
            raise Unsafe(min(users), f"is removed, and {users[min(users)]} uses it")
        return joined

    def _require_nowhere_else(self, home: str, files: Sequence[Compared]) -> None:
        for file, (name, other) in product(files, self._official.libraries.items()):
            if name == home or file.unit.file_name not in other.file_names:
                continue
            own = {symbol for symbol, piece in file.shared_before.items() if not piece.is_repeated}
            if own and own <= other.shared.keys():
                raise Unsafe(file.unit.path, f"is in both {home} and {name}")

    def _provide(self, user: str, symbol: str) -> Import | None:
        for name in self._official.libraries[user].elf.needed:
            if symbol in self._new_exports.get(name, ()):
                return Import(STB_GLOBAL)
            if (library := self._needed(name)) and symbol in library.exports:
                return Import(STB_GLOBAL, name, library.exports[symbol])
        if splice.uses_python(user):
            python = pythons.interpreter(self._official.wheel.target.python, self._workspace)
            if symbol.startswith(("Py", "_Py")) and symbol in Library(python).exports:
                return Import(STB_GLOBAL)
        return None

    def _open(self, name: str) -> Library | None:
        own = self._official.library_path(name)
        path = own if own.exists() else self._compiler.system_library(name)
        return self._official.libraries.get(name) or (Library(path) if path else None)

    def _record(self, library: Library, linked: Linked, removed: list[Symbol]) -> dict[str, Any]:
        code, demangled = linked.extension.code, self._compiler.demangled
        names = demangled([each.symbol for each in linked.replaced])
        return {
            "replaced": [
                {
                    "function": name,
                    "symbol": each.symbol,
                    "address": each.old,
                    "new_address": each.new,
                    "exported": each.symbol in library.dynamic,
                }
                for name, each in zip(names, linked.replaced, strict=True)
            ],
            "added": demangled(linked.added),
            "removed": demangled([each.name for each in removed]),
            "code": {
                "address": code.address,
                "size": len(code.data),
                "sha256": hashlib.sha256(code.data).hexdigest(),
            },
        }
