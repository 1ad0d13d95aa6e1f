"""Decides what to replace in one library, or refuses.

The rule: the result must be what a linker would make of the patched objects. So every piece of
them is either the same as what the library holds, or is added to it. A function that changes gets
a jump at its old address, which leads every caller and every pointer to the new code. Data cannot
forward like that, so all that uses changed data changes too, and must be within reach.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from torchkiln.catalog import splice
from torchkiln.formats import elf_object as elf
from torchkiln.formats.elf_library import Library
from torchkiln.routes.splice.affected import Unit
from torchkiln.routes.splice.match import Found
from torchkiln.routes.splice.pieces import INITIALISERS, Constant, Defined, Piece
from torchkiln.routes.splice.refusals import Unsafe

_SCHEMA = re.compile(rb"[\w:.]+\(.*\) -> .+\0")
_TABLES = {"_ZTV": "a vtable", "_ZTT": "a vtable", "_ZTC": "a vtable", "_ZTI": "a class's type"}


@dataclass(eq=False)
class Compared:
    """One file, before and after the patches."""

    unit: Unit
    before: dict[str, Piece]
    after: dict[str, Piece]
    found: Found

    @cached_property
    def definitions(self) -> dict[str, Piece]:
        """The patched pieces, by the name of each part and symbol."""
        return {name: piece for piece in self.after.values() for name in piece.names}

    @cached_property
    def shared_before(self) -> dict[str, Piece]:
        return {each.name: piece for piece in self.before.values() for each in piece.shared}

    @cached_property
    def shared_after(self) -> dict[str, Piece]:
        return {each.name: piece for piece in self.after.values() for each in piece.shared}

    @cached_property
    def forwarding(self) -> set[str]:
        """The local functions that may get a jump.

        Not those of an inline function that this file no longer has. Other files still run the
        library's copy of it, which relies on them just as they are.
        """
        earlier = {name: piece for piece in self.before.values() for name in piece.names}
        queue = sorted(self.found.same & self.shared_before.keys() - self.shared_after.keys())
        relied_on = set(queue)
        for name in queue:
            local = earlier[name].uses & earlier.keys() - self.shared_before.keys()
            queue += local - relied_on
            relied_on |= local
        entries = {each.name for piece in self.after.values() for each in piece.entries}
        return entries & self.found.addresses.keys() - relied_on

    @cached_property
    def changed(self) -> set[str]:
        users = defaultdict(set)
        for piece in self.after.values():
            for name in piece.uses:
                users[name].add(piece.name)
        queue = [name for name, piece in self.after.items() if self.before.get(name) != piece]
        changed = set(queue)
        for name in queue:
            piece = self.after[name]
            for moved in piece.names - self.forwarding - {each.name for each in piece.shared}:
                queue += users[moved] - changed
                changed |= users[moved]
        return changed


@dataclass
class Decision:
    # The pieces that the library gains. What they need and it lacks comes with them.
    added: list[tuple[Compared, Piece]] = field(default_factory=list)
    # The functions that it loses, by their symbol.
    removed: list[elf.Symbol] = field(default_factory=list)


def decide(library: Library, files: Sequence[Compared]) -> Decision:
    decision, taken = Decision(), set[str]()
    for file in files:
        _require_same_registrations(file)
        for piece in (piece for name, piece in file.after.items() if name in file.changed):
            names = {each.name for each in piece.shared}
            if names & taken and not piece.is_repeated:
                raise Unsafe(min(names & taken), "is defined by two files")
            if not names & taken and _is_added(library, files, file, piece):
                decision.added.append((file, piece))
                taken |= names
    decision.removed = list(_removed(library, files))
    return decision


def _require_same_registrations(file: Compared) -> None:
    """An initialiser is replaced like any function, but the loader's list of them stays."""
    for name in sorted({*file.before, *file.after}):
        if name.startswith(INITIALISERS) and (name in file.changed or name not in file.after):
            raise Unsafe(file.unit.path, "gains or loses a function that runs when it is loaded")
    if lost := sorted(_schemas(file.before) - _schemas(file.after)):
        raise Unsafe(file.unit.path, f"changes the operator schema {lost[0]}")


def _schemas(pieces: dict[str, Piece]) -> set[str]:
    return {
        reference.target.data[:-1].decode(errors="replace")
        for piece in pieces.values()
        for part in piece.parts
        for reference in part.references
        if isinstance(reference.target, Constant) and _SCHEMA.fullmatch(reference.target.data)
    }


def _is_added(library: Library, files: Sequence[Compared], file: Compared, piece: Piece) -> bool:
    if not piece.shared:
        return any(each.name in file.forwarding for each in piece.entries)
    existing = [each for each in piece.shared if each.name in library.shared]
    if not existing:
        return _is_new(library, piece)
    symbol = existing[0]
    if not piece.is_repeated:
        for each in existing:
            if not any(each.name in other.shared_before for other in files):
                raise Unsafe(each.name, "is also defined by a file that the patches do not change")
    if not piece.entries:
        _require_same_data(library, files, file, piece, symbol)
        return False
    return not piece.is_repeated or _replaces_copy(library, files, file, symbol)


def _is_new(library: Library, piece: Piece) -> bool:
    imported = [each.name for each in piece.shared if each.name in library.dynamic]
    if imported and not piece.is_repeated:
        raise Unsafe(imported[0], "is also defined by another library")
    is_exported = any(each.visibility == elf.STV_DEFAULT for each in piece.shared)
    return not imported and (is_exported or not piece.is_repeated)


def _require_same_data(
    library: Library, files: Sequence[Compared], file: Compared, piece: Piece, symbol: Defined
) -> None:
    """It passes only if this file merely has begun to use what the library has."""
    earlier = [other.shared_before.get(symbol.name, piece) for other in files]
    is_same = all(each == piece for each in earlier) and symbol.name not in file.shared_before
    if not is_same or library.shared[symbol.name].size != symbol.size:
        what = _TABLES.get(symbol.name[:4], "data that other files can use")
        raise Unsafe(symbol.name, f"is {what}, and it changes")


def _replaces_copy(
    library: Library, files: Sequence[Compared], file: Compared, symbol: Defined
) -> bool:
    """Of an inline function or a template, the library has one file's copy."""
    name = symbol.name
    holders = [other for other in files if name in other.found.owned]
    holders += [
        o for o in files if name in o.shared_before and not o.shared_before[name].is_repeated
    ]
    alike = [other for other in files if name in other.found.same]
    if not holders and not alike:
        # It is from a file that the patches cannot affect, and stays. Unless only kernels for
        # newer CPUs had it until now: then a linker would take this one.
        source, neighbour = library.local_function_before(library.shared[name].value)
        # Not by the file's name: a library has many an init.cpp.
        may_be_ours = neighbour in file.found.addresses.values()
        has_neighbours = any(each.entries and not each.is_repeated for each in file.before.values())
        if name in file.shared_before and (may_be_ours or not has_neighbours):
            raise Unsafe(name, "changes, and it is not clear which file the library's copy is from")
        is_narrow = any(source.endswith(f".{each}.cpp") for each in splice.variants()[1:])
        return is_narrow and not file.unit.variant and name not in file.shared_before
    holder = [*holders, *alike][0]
    if holder is not file and name in holder.shared_after:
        return False
    if file.unit.needs_newer_cpu and not (holders and holder is file):
        raise Unsafe(name, f"changes for {file.unit.variant}, and other CPUs may run that copy")
    return True


def _removed(library: Library, files: Sequence[Compared]) -> Iterator[elf.Symbol]:
    for file in files:
        for name, piece in file.shared_before.items():
            if piece.is_repeated or any(name in other.shared_after for other in files):
                continue
            if not piece.entries:
                raise Unsafe(name, "is data that other files can use, and it is removed")
            yield library.shared[name]


def require_no_stale_copy(
    library: Library, files: Sequence[Compared], every_file: Sequence[Compared]
) -> None:
    """An inline function that these files no longer have stays in the library, as it was. If it
    is exported, the loader may take it for the changed one of another library."""
    dropped = {name for file in files for name in file.shared_before}
    dropped -= {name for file in files for name in file.shared_after}
    for other in every_file:
        for name in sorted(dropped & other.shared_after.keys()):
            piece = other.shared_after[name]
            if piece.is_repeated and piece.name in other.changed and name in library.exports:
                raise Unsafe(name, f"changes, and {library.path.name} would export its old copy")


def require_unused(library: Library, files: Sequence[Compared], symbol: elf.Symbol) -> None:
    """Searches all of a library's code for a function that the patches remove.

    `symbol` is the library's own, or else only its name counts.
    """
    for file in files:
        for piece in file.after.values():
            if symbol.name in piece.uses:
                raise Unsafe(symbol.name, f"is removed, and {file.unit.path} still uses it")
    own = symbol.value if library.shared.get(symbol.name) == symbol else None
    targets = [] if own is None else [own]
    tables = [library.sections[name] for name in (".got", ".got.plt") if name in library.sections]
    for pointer in library.pointers_to(symbol.name, own):
        if not any(0 <= pointer.offset - table.address < table.size for table in tables):
            raise Unsafe(symbol.name, f"is removed, and a table in {library.path.name} holds it")
        targets.append(pointer.offset)
    for target in targets:
        for place in library.code_that_refers_to(target):
            if stub := library.stub_at(place):
                targets.append(stub)
            elif not any(place in span for file in files for span in file.found.spans):
                raise Unsafe(
                    library.function_at(place).name,
                    f"still calls {symbol.name}, which the patches remove or change the type of",
                )
