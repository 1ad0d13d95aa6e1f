"""Cuts an object file into pieces that can be compared and replaced: one function with its cold
part, jump tables and unwinding records, or one variable."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torchkiln.formats import elf_object as elf
from torchkiln.formats.elf_object import ObjectFile, ObjectSection, Relocation, Symbol
from torchkiln.routes.splice.refusals import Unsafe

Kind = Literal["code", "constant", "variable", "thread-local", "frame"]
# The compiler names each section after the one thing that it holds.
_OWNER = re.compile(
    r"\.(?:text(?:\.(?:unlikely|startup|exit|hot))?|rodata|gcc_except_table|t?bss|tdata"
    r"|data(?:\.rel(?:\.ro)?(?:\.local)?)?)\.(.+)"
)
_WITHOUT_OWNER = re.compile(r"\.text\.(unlikely|startup|exit|hot)|\.data\.rel(\.ro)?(\.local)?")
_COLD = re.compile(r"\.cold(\.\d+)?$")
INITIALISERS = (".init_array", ".fini_array", ".ctors", ".dtors", ".preinit_array")


class Constant(NamedTuple):
    """A string or a number that has no identity: any copy will do."""

    data: bytes
    align: int


class Reference(NamedTuple):
    offset: int
    kind: int
    # A symbol's name, or a part's. Those of parts start with a dot.
    target: str | Constant
    addend: int


class Defined(NamedTuple):
    name: str
    offset: int
    size: int
    binding: int
    kind: int
    visibility: int

    @property
    def is_local(self) -> bool:
        return self.binding == elf.STB_LOCAL

    @property
    def is_entry(self) -> bool:
        """Whether it is called, so that a jump at its address leads every user elsewhere."""
        return self.kind == elf.STT_FUNC and not _COLD.search(self.name)


@dataclass(frozen=True)
class Part:
    name: str
    kind: Kind
    data: bytes
    align: int
    references: tuple[Reference, ...]
    symbols: tuple[Defined, ...] = ()


@dataclass(frozen=True)
class Piece:
    name: str
    parts: tuple[Part, ...]
    # Whether many files may each have a copy, of which the linker keeps the first.
    is_repeated: bool

    @property
    def symbols(self) -> list[Defined]:
        return [symbol for part in self.parts for symbol in part.symbols]

    @property
    def entries(self) -> list[Defined]:
        return [symbol for symbol in self.symbols if symbol.is_entry]

    @property
    def shared(self) -> list[Defined]:
        return [symbol for symbol in self.symbols if not symbol.is_local]

    @property
    def names(self) -> set[str]:
        return {part.name for part in self.parts} | {symbol.name for symbol in self.symbols}

    @property
    def uses(self) -> set[str]:
        targets = (reference.target for part in self.parts for reference in part.references)
        return {target for target in targets if isinstance(target, str)}


def pieces_of(file: ObjectFile) -> dict[str, Piece]:
    """The file must have been compiled with a section for each function and variable."""
    cutter = _Cutter(file)
    parts: dict[str, list[Part]] = defaultdict(list)
    repeated, seen = set[str](), set[str]()
    for number, section in enumerate(file.sections):
        is_loaded = section.has(elf.SHF_ALLOC) and not section.name.startswith(".note")
        if not is_loaded or section.has(elf.SHF_MERGE) or section.name == ".eh_frame":
            continue
        if not section.data and not cutter.defined[number]:
            continue
        if section.name in seen:
            raise Unsafe(_owner(section.name), "shares a section's name with something else")
        seen.add(section.name)
        parts[_owner(section.name)].append(cutter.part(number))
        if section.has(elf.SHF_GROUP):
            repeated.add(_owner(section.name))
    for owner, frame in cutter.frames():
        parts[owner].append(frame)
    return {name: Piece(name, tuple(each), name in repeated) for name, each in parts.items()}


def constant_at(file: ObjectFile, relocation: Relocation) -> tuple[Constant, int] | None:
    """And what is left of the addend."""
    symbol = file.symbols[relocation.symbol]
    if symbol.binding != elf.STB_LOCAL or not file.sections[symbol.section].has(elf.SHF_MERGE):
        return None
    section = file.sections[symbol.section]
    start, addend = symbol.value, relocation.addend
    if symbol.kind == elf.STT_SECTION:
        start, addend = addend, 0
    size = section.header.entry_size
    end = start + size
    while section.has(elf.SHF_STRINGS) and any(section.data[end - size : end]):
        end += size
    return Constant(section.data[start:end], section.header.align), addend


def _owner(section: str) -> str:
    named = _OWNER.fullmatch(section)
    return named[1] if named and not _WITHOUT_OWNER.fullmatch(section) else section


def _kind(section: ObjectSection) -> Kind:
    if section.has(elf.SHF_EXECINSTR):
        return "code"
    if section.has(elf.SHF_TLS):
        return "thread-local"
    is_written = section.has(elf.SHF_WRITE) and not section.name.startswith(".data.rel.ro")
    return "variable" if is_written else "constant"


class _Cutter:
    def __init__(self, file: ObjectFile) -> None:
        self._file = file
        self.defined: dict[int, list[Symbol]] = defaultdict(list)
        for symbol in file.symbols:
            if symbol.kind in (elf.STT_SECTION, elf.STT_FILE) or symbol.name.startswith(".L"):
                continue
            if symbol.section >= len(file.sections):
                raise Unsafe(symbol.name, "is in no section")
            self.defined[symbol.section].append(symbol)

    def part(self, number: int) -> Part:
        section = self._file.sections[number]
        # A table of its own points into a function, wherever that is put. Code calls it by name.
        owner = None if section.has(elf.SHF_EXECINSTR) else _owner(section.name)
        symbols = sorted(
            Defined(each.name, each.value, each.size, each.binding, each.kind, each.visibility)
            for each in self.defined[number]
        )
        references = tuple(self._reference(each, owner) for each in section.relocations)
        kind, align = _kind(section), section.header.align
        return Part(section.name, kind, section.data, align, references, tuple(symbols))

    def _reference(self, relocation: Relocation, owner: str | None) -> Reference:
        """Names what it refers to in a way that does not depend on the rest of the file."""
        offset, kind, _, addend = relocation
        symbol = self._file.symbols[relocation.symbol]
        if constant := constant_at(self._file, relocation):
            return Reference(offset, kind, *constant)
        if symbol.kind != elf.STT_SECTION and not symbol.name.startswith(".L"):
            return Reference(offset, kind, symbol.name, addend)
        section, addend = self._file.sections[symbol.section], addend + symbol.value
        named = self.defined[symbol.section]
        if section.has(elf.SHF_EXECINSTR):
            # A distance counts from the end of its own four bytes.
            start = addend if kind == elf.R_64 else addend + 4
            is_inside = _owner(section.name) == owner and kind != elf.R_64
            named = [] if is_inside else [each for each in named if each.value == start]
        elif len({each.value for each in named}) > 1:
            named = []
        if not named:
            return Reference(offset, kind, section.name, addend)
        first = min(named, key=lambda each: (each.binding, each.name))
        return Reference(offset, kind, first.name, addend - first.value)

    def frames(self) -> Iterator[tuple[str, Part]]:
        """Each function's record, after its own copy of the common record that it continues."""
        table = next((each for each in self._file.sections if each.name == ".eh_frame"), None)
        if not table:
            return
        pending = sorted(table.relocations, reverse=True)
        records: dict[int, tuple[bytes, list[Relocation]]] = {}
        start = 0
        while length := int.from_bytes(table.data[start : start + 4], "little"):
            end, inside = start + 4 + length, []
            while pending and pending[-1].offset < end:
                inside.append(pending[-1]._replace(offset=pending.pop().offset - start))
            records[start] = table.data[start:end], inside
            if back := int.from_bytes(table.data[start + 4 : start + 8], "little"):
                yield self._frame(records[start + 4 - back], records[start])
            start = end

    def _frame(
        self, common: tuple[bytes, list[Relocation]], own: tuple[bytes, list[Relocation]]
    ) -> tuple[str, Part]:
        code = self._file.sections[self._file.symbols[own[1][0].symbol].section]
        owner, head = _owner(code.name), common[0]
        # The assembler pads the file's last record, and which one is last may change.
        body = own[0][8:].rstrip(b"\0").ljust(13 + own[0][16], b"\0") + bytes(4)
        body += bytes(-len(body) % 4)
        lengths = (len(body) + 4).to_bytes(4, "little") + (len(head) + 4).to_bytes(4, "little")
        moved = [each._replace(offset=each.offset + len(head)) for each in own[1]]
        references = tuple(self._reference(each, owner) for each in [*common[1], *moved])
        name = f".eh_frame{code.name}+{own[1][0].addend}"
        return owner, Part(name, "frame", head + lengths + body, 8, references)
