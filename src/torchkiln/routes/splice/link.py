"""Links the new pieces against the library's own addresses, its private ones included."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchkiln.formats import elf_object as elf
from torchkiln.formats.elf_extend import (
    Block,
    Extension,
    Import,
    LoaderRelocation,
    free_address,
    whole_pages,
)
from torchkiln.formats.elf_library import Library
from torchkiln.routes.splice.guard import Compared, Decision
from torchkiln.routes.splice.pieces import Constant, Defined, Part, Piece, Reference
from torchkiln.routes.splice.refusals import Unsafe

_JUMP, _JUMP_THROUGH, _TRAP = b"\xe9", b"\xff\x25", b"\x0f\x0b"
_JUMP_SIZE = 5
# The most that one reference can add to a block: an entry of the PLT or the GOT, aligned.
_PER_REFERENCE = 32


class Replaced(NamedTuple):
    symbol: str
    old: int
    new: int


@dataclass(frozen=True)
class Linked:
    extension: Extension
    replaced: list[Replaced]
    # The functions and variables that other files can use, and that are new.
    added: list[str]


class _Target(NamedTuple):
    # None for what another library defines.
    address: int | None
    # If the loader decides which library's definition is used.
    dynamic_name: str | None = None


# Finds a symbol in the libraries that this one needs.
Provider = Callable[[str], Import | None]


def link(
    library: Library, files: Sequence[Compared], decision: Decision, provider: Provider
) -> Linked:
    return _Linker(library, files, provider).run(decision)


class _Linker:
    def __init__(self, library: Library, files: Sequence[Compared], provider: Provider) -> None:
        self._library, self._files, self._provider = library, files, provider
        self._pieces: dict[tuple[Compared, str], Piece] = {}
        # The new addresses of parts and symbols, and which file defines each new shared symbol.
        self._placed: dict[tuple[Compared, str], int] = {}
        self._new: dict[str, tuple[Compared, Defined]] = {}
        self._made: dict[tuple[str, object], int] = {}

    def run(self, decision: Decision) -> Linked:
        self._gather(decision.added)
        self._out = self._blocks()
        for file, part in self._parts():
            start = self._block_for(part).add(part.data, part.align)
            self._placed[file, part.name] = start
            self._placed |= {(file, each.name): start + each.offset for each in part.symbols}
        replaced = [each for file, piece in decision.added for each in self._forward(file, piece)]
        for file, part in self._parts():
            for reference in part.references:
                self._relocate(file, part, reference)
            if part.kind == "frame":
                self._index_frame(file, part)
        self._export(decision)
        for symbol in decision.removed:
            self._overwrite(symbol.name, symbol.value, _TRAP)
        strong = (name for name, (_, each) in self._new.items() if each.binding == elf.STB_GLOBAL)
        return Linked(self._out, replaced, sorted(strong))

    def _parts(self) -> Iterator[tuple[Compared, Part]]:
        for (file, _), piece in self._pieces.items():
            yield from ((file, part) for part in piece.parts)

    def _gather(self, roots: Sequence[tuple[Compared, Piece]]) -> None:
        """Takes the pieces, and all that they need and the library lacks."""
        queue = [self._take(file, piece) for file, piece in roots]
        for file, piece in queue:
            for name in sorted(piece.uses):
                needed = self._lacking(file, name)
                if needed and (needed[0], needed[1].name) not in self._pieces:
                    queue.append(self._take(*needed))

    def _take(self, file: Compared, piece: Piece) -> tuple[Compared, Piece]:
        if any(part.kind == "thread-local" for part in piece.parts):
            raise Unsafe(piece.name, "is a thread-local variable that is new or changes")
        is_state = any(part.kind == "variable" for part in piece.parts)
        if is_state and not piece.shared and piece.name not in file.changed:
            raise Unsafe(piece.name, "is private data that cannot be found in the official library")
        if odd := [s for s in piece.symbols if s.kind > elf.STT_FUNC]:
            raise Unsafe(odd[0].name, "is a kind of symbol that a splice cannot add")
        self._pieces[file, piece.name] = piece
        for symbol in piece.shared:
            if symbol.name not in self._library.shared:
                self._new.setdefault(symbol.name, (file, symbol))
        return file, piece

    def _lacking(self, file: Compared, name: str) -> tuple[Compared, Piece] | None:
        if name in file.definitions and name not in file.shared_after:
            is_there = self._old_address(file, name) is not None
            return None if is_there else (file, file.definitions[name])
        if name in self._library.shared or name in self._library.dynamic or name in self._new:
            return None
        sources = (other for other in self._files if name in other.shared_after)
        return next(((other, other.shared_after[name]) for other in sources), None)

    def _old_address(self, file: Compared, name: str) -> int | None:
        """Of a local name. A function keeps its address, and data does unless it changes."""
        piece = file.definitions[name]
        is_entry = any(each.name == name for each in piece.entries)
        stays = piece.name not in file.changed and (is_entry or not piece.entries)
        return file.found.addresses.get(name) if stays or name in file.forwarding else None

    def _blocks(self) -> Extension:
        most = sum(len(part.data) + part.align for _, part in self._parts())
        most += sum(len(part.references) for _, part in self._parts()) * _PER_REFERENCE
        start, step = free_address(self._library), whole_pages(most + 1)
        return Extension(Block(start), Block(start + step), Block(start + 2 * step))

    def _block_for(self, part: Part) -> Block:
        if part.kind == "code":
            return self._out.code
        has_pointers = any(each.kind == elf.R_64 for each in part.references)
        return (
            self._out.variables if part.kind == "variable" or has_pointers else self._out.constants
        )

    def _forward(self, file: Compared, piece: Piece) -> Iterator[Replaced]:
        for entry in piece.entries:
            old = self._address_before(file, entry)
            if not old or (entry.is_local and entry.name not in file.forwarding):
                continue
            new = self._placed[file, entry.name]
            is_repeat = old in self._out.overwritten
            self._overwrite(entry.name, old, _JUMP + _distance(new - old - _JUMP_SIZE))
            if not is_repeat:
                self._require_alone(file, piece, entry, old)
                yield Replaced(entry.name, old, new)

    def _address_before(self, file: Compared, symbol: Defined) -> int | None:
        if symbol.is_local:
            return file.found.addresses.get(symbol.name)
        shared = self._library.shared.get(symbol.name)
        return shared.value if shared else None

    def _require_alone(self, file: Compared, piece: Piece, entry: Defined, old: int) -> None:
        """The compiler gives functions with the same code one address, and a jump moves all."""
        earlier = file.shared_before.get(entry.name) or file.before.get(piece.name)
        for other in earlier.entries if earlier else []:
            is_there = self._address_before(file, other) == old
            if is_there and file.definitions.get(other.name, piece) is not piece:
                raise Unsafe(entry.name, f"changes, and shares its address with {other.name}")

    def _overwrite(self, name: str, address: int, code: bytes) -> None:
        following = next(self._library.functions_from(address + 1), None)
        if following and following.value < address + len(code):
            raise Unsafe(name, "is too short to hold a jump")
        if self._out.overwritten.setdefault(address, code) != code:
            raise Unsafe(name, "changes, and shares its address with another function")

    def _export(self, decision: Decision) -> None:
        for name, (file, each) in self._new.items():
            if each.visibility == elf.STV_DEFAULT and name not in self._library.dynamic:
                place = 0, self._placed[file, name], each.size
                self._out.exports.append(elf.Symbol(name, each.binding, each.kind, 0, *place))
        for _, piece in decision.added:
            for each in piece.shared:
                old = self._library.shared.get(each.name)
                is_visible = each.visibility == elf.STV_DEFAULT and not piece.is_repeated
                if old and is_visible and each.name not in self._library.dynamic:
                    self._out.exports.append(old._replace(binding=each.binding, visibility=0))

    def _target(self, file: Compared, name: str | Constant) -> _Target:
        if isinstance(name, Constant):
            return _Target(self._once("constant", name, lambda: self._out.constants.add(*name)))
        if name in file.definitions and name not in file.shared_after:
            old = self._old_address(file, name)
            return _Target(self._placed[file, name] if old is None else old)
        library = self._library
        if name in library.shared:
            return _Target(library.shared[name].value, name if name in library.dynamic else None)
        if name in self._new:
            owner, symbol = self._new[name]
            is_visible = symbol.visibility == elf.STV_DEFAULT
            return _Target(self._placed[owner, name], name if is_visible else None)
        if name not in library.dynamic and name not in self._out.imports:
            provided = self._provider(name)
            if not provided:
                raise Unsafe(name, f"is used, and {library.path.name} has no way to it")
            self._out.imports[name] = provided
        return _Target(None, name)

    def _once(self, purpose: str, key: object, make: Callable[[], int]) -> int:
        if (purpose, key) not in self._made:
            self._made[purpose, key] = make()
        return self._made[purpose, key]

    def _relocate(self, file: Compared, part: Part, reference: Reference) -> None:
        place, kind = self._placed[file, part.name] + reference.offset, reference.kind
        target = self._target(file, reference.target)
        if kind == elf.R_64 and part.kind != "code":
            self._point(place, target, reference.addend)
            return
        if kind == elf.R_PLT32 and target.dynamic_name:
            value = self._once("stub", target, lambda: self._stub(target)) - place
        elif kind in (elf.R_PC32, elf.R_PLT32) and target.address is not None:
            value = target.address - place
        elif kind in elf.R_THROUGH_GOT:
            value = self._slot(target) - place
        elif kind in (elf.R_TLSGD, elf.R_TLSLD):
            wanted = target if kind == elf.R_TLSGD else _Target(0)
            value = self._once("thread", wanted, lambda: self._thread_slots(wanted)) - place
        elif kind == elf.R_DTPOFF32 and target.address is not None:
            value = target.address
        else:
            raise Unsafe(str(reference.target), f"is used through a relocation of type {kind}")
        self._block_for(part).put(place, _distance(value + reference.addend))

    def _point(self, place: int, target: _Target, addend: int = 0) -> None:
        if target.dynamic_name:
            row = LoaderRelocation(place, elf.R_64, target.dynamic_name, addend)
        else:
            row = LoaderRelocation(place, elf.R_RELATIVE, None, (target.address or 0) + addend)
        self._out.relocations.append(row)

    def _slot(self, target: _Target) -> int:
        def make() -> int:
            place = self._out.variables.add(bytes(8), 8)
            self._point(place, target)
            return place

        return self._once("slot", target, make)

    def _stub(self, target: _Target) -> int:
        place = self._out.code.add(_JUMP_THROUGH + bytes(4), 8)
        self._out.code.put(place + 2, _distance(self._slot(target) - place - 6))
        return place

    def _thread_slots(self, target: _Target) -> int:
        """A library's number, and the variable's place among that library's."""
        name = target.dynamic_name
        offset = 0 if name else target.address or 0
        place = self._out.variables.add(bytes(8) + offset.to_bytes(8, "little"), 8)
        self._out.relocations.append(LoaderRelocation(place, elf.R_DTPMOD64, name, 0))
        if name:
            self._out.relocations.append(LoaderRelocation(place + 8, elf.R_DTPOFF64, name, 0))
        return place

    def _index_frame(self, file: Compared, part: Part) -> None:
        record = int.from_bytes(part.data[:4], "little") + 4
        start = next(each for each in part.references if each.offset == record + 8)
        assert isinstance(start.target, str)
        function = self._placed[file, start.target] + start.addend
        self._out.frames.append((function, self._placed[file, part.name] + record))


def _distance(value: int) -> bytes:
    return value.to_bytes(4, "little", signed=True)
