"""Looks things up in a shared library for x86-64 that has kept its symbol table."""

import mmap
import re
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from torchkiln.formats.content import FormatError
from torchkiln.formats.elf import PF_X, Section, read_elf, read_sections
from torchkiln.formats.elf_object import (
    R_RELATIVE,
    RELOCATION,
    STB_LOCAL,
    STT_FILE,
    STT_FUNC,
    STV_DEFAULT,
    SYMBOL,
    Relocation,
    Symbol,
    symbol_of,
)

_VERSION_DEFINITION = struct.Struct("<HHHHIII")
_NOT_THE_DEFAULT_VERSION = 0x8000
# A jump through the GOT, perhaps after endbr64 and with the prefix bnd.
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25")
# What stands before a 32-bit distance: call, jmp, a conditional jump, or an operand from %rip.
_BEFORE_A_DISTANCE = re.compile(
    rb"(?:[\xe8\xe9\x05\x0d\x15\x1d\x25\x2d\x35\x3d]|\x0f[\x80-\x8f])\Z"
)
_WINDOW = 1 << 16


class Library:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        elf = read_elf(self._read)
        if not elf:
            raise FormatError(f"{path.name} is no shared library")
        self.elf = elf
        self.section_list = read_sections(self._read)
        self.sections: dict[str, Section] = dict(self.section_list)

    def _read(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size]

    def section(self, name: str) -> bytes:
        found = self.sections.get(name)
        return self._read(found.offset, found.size) if found else b""

    def offset_of(self, address: int) -> int | None:
        for load in self.elf.loads:
            if load.address <= address < load.address + load.file_size:
                return load.offset + address - load.address
        return None

    def at(self, address: int, size: int) -> bytes:
        offset = self.offset_of(address)
        return b"" if offset is None else self._read(offset, size)

    def distance_at(self, address: int) -> int:
        return int.from_bytes(self.at(address, 4), "little", signed=True)

    def text_around(self, part: bytes) -> str | None:
        """The first constant string that holds these bytes."""
        constants = self.sections[".rodata"]
        found = self.data.find(part, constants.offset, constants.offset + constants.size)
        if found < 0:
            return None
        start = max(self.data.rfind(b"\0", 0, found) + 1, constants.offset)
        return self.data[start : self.data.find(b"\0", found)].decode(errors="replace")

    @cached_property
    def dynamic_symbols(self) -> list[Symbol]:
        names = self.section(".dynstr")
        return [symbol_of(row, names) for row in SYMBOL.iter_unpack(self.section(".dynsym"))]

    @cached_property
    def dynamic(self) -> dict[str, Symbol]:
        """What it exports and imports."""
        return {symbol.name: symbol for symbol in self.dynamic_symbols}

    @cached_property
    def exports(self) -> dict[str, str | None]:
        """The version that a linker would take of each."""
        names, table, at = self.section(".dynstr"), self.section(".gnu.version_d"), 0
        versions: dict[int, str] = {}
        while table:
            _, is_own_name, number, _, _, name_at, step = _VERSION_DEFINITION.unpack_from(table, at)
            start = int.from_bytes(table[at + name_at : at + name_at + 4], "little")
            if not is_own_name & 1:
                versions[number] = names[start : names.index(0, start)].decode()
            if not step:
                break
            at += step
        numbers = array("H", self.section(".gnu.version")) or [1] * len(self.dynamic_symbols)
        return {
            symbol.name: versions.get(number)
            for symbol, number in zip(self.dynamic_symbols, numbers, strict=True)
            if symbol.section and not number & _NOT_THE_DEFAULT_VERSION
        }

    def _relocations(self) -> Iterator[tuple[int, int, int, int]]:
        for name in (".rela.dyn", ".rela.plt"):
            yield from RELOCATION.iter_unpack(self.section(name))

    @cached_property
    def slots(self) -> dict[int, str]:
        """The places that the loader fills with a symbol's address, and that symbol."""
        symbols = self.dynamic_symbols
        return {at: symbols[number].name for at, _, number, _ in self._relocations() if number}

    def pointers_to(self, name: str, address: int | None) -> list[Relocation]:
        return [
            Relocation(at, kind, number, addend)
            for at, kind, number, addend in self._relocations()
            if (addend == address if kind == R_RELATIVE else number and self.slots[at] == name)
        ]

    def called_by_stub(self, address: int) -> str | None:
        """The symbol, if this is its entry in the PLT."""
        jump = _STUB.match(self.at(address, 8))
        if not jump:
            return None
        end = address + jump.end() + 4
        return self.slots.get(end + self.distance_at(end - 4))

    def stub_at(self, address: int) -> int | None:
        """The start of the PLT entry that holds an address."""
        for name, table in self.sections.items():
            if name.startswith(".plt") and table.address <= address < table.address + table.size:
                return address - (address - table.address) % (table.entry_size or 8)
        return None

    def code_that_refers_to(self, target: int) -> Iterator[int]:
        """Each place where a distance to `target` ends an instruction. A few may be chance."""
        for load in (each for each in self.elf.loads if each.flags & PF_X):
            shift, end = load.offset - load.address, load.address + load.file_size
            start = load.address
            while start < end:
                # The upper half of the distance stays the same for 64 KiB, so it can be searched.
                distance = target - start - 4
                stop = min(start + distance % _WINDOW + 1, end)
                upper = (distance >> 16).to_bytes(2, "little", signed=True)
                at = start + 1
                while (at := self.data.find(upper, at + shift + 1, stop + shift + 3)) >= 0:
                    before = self.data[at - 4 : at - 2]
                    at -= shift
                    is_distance = self.distance_at(at - 2) == target - at - 2
                    if is_distance and _BEFORE_A_DISTANCE.search(before):
                        yield at - 2
                start = stop

    @cached_property
    def _rows(self) -> list[tuple[int, ...]]:
        return list(SYMBOL.iter_unpack(self.section(".symtab")))

    @cached_property
    def _names(self) -> bytes:
        return self.section(".strtab")

    def has_in_a_name(self, text: str) -> bool:
        return text.encode() in self._names

    def _symbols(self, rows: range) -> Iterator[Symbol]:
        return (symbol_of(self._rows[n], self._names) for n in rows if self._rows[n][3])

    @cached_property
    def _files(self) -> list[tuple[str, range]]:
        """The table has the local symbols of each source file after its name."""
        starts = [n for n, row in enumerate(self._rows) if row[1] == STT_FILE]
        return [
            (symbol_of(self._rows[start], self._names).name, range(start + 1, end))
            for start, end in pairwise([*starts, self.sections[".symtab"].info])
        ]

    @cached_property
    def file_names(self) -> set[str]:
        return {name for name, _ in self._files}

    def locals_of(self, file_name: str) -> list[dict[str, Symbol]]:
        """Of each source file of that name."""
        return [
            {symbol.name: symbol for symbol in self._symbols(rows)}
            for name, rows in self._files
            if name == file_name
        ]

    @cached_property
    def shared(self) -> dict[str, Symbol]:
        """What it defines for more than one source file, exported or hidden."""
        first_global = self.sections[".symtab"].info
        # GNU ld lists hidden symbols under a file with no name. Other linkers mark them.
        marked = (row for row in self._rows[:first_global] if row[2] != STV_DEFAULT)
        found = {each.name: each for each in (symbol_of(row, self._names) for row in marked)}
        nameless = [rows for name, rows in self._files if not name]
        for rows in [*nameless, range(first_global, len(self._rows))]:
            found |= {symbol.name: symbol for symbol in self._symbols(rows)}
        return found

    @cached_property
    def _functions(self) -> dict[int, int]:
        """For each address at which a function starts, one of its rows."""
        rows = enumerate(self._rows)
        return {row[4]: n for n, row in rows if row[1] & 15 == STT_FUNC and row[3]}

    @cached_property
    def _starts(self) -> list[int]:
        return sorted(self._functions)

    def functions_from(self, address: int) -> Iterator[Symbol]:
        for index in range(bisect_left(self._starts, address), len(self._starts)):
            yield symbol_of(self._rows[self._functions[self._starts[index]]], self._names)

    def function_at(self, address: int) -> Symbol:
        start = self._starts[max(bisect_right(self._starts, address) - 1, 0)]
        return symbol_of(self._rows[self._functions[start]], self._names)

    def local_function_before(self, address: int) -> tuple[str, int]:
        """The name of its source file, and its address."""
        named = [(name, rows) for name, rows in self._files if name]
        for index in range(bisect_right(self._starts, address) - 1, -1, -1):
            number = self._functions[self._starts[index]]
            name, rows = named[bisect_right(named, number, key=lambda each: each[1].start) - 1]
            if number in rows and self._rows[number][1] >> 4 == STB_LOCAL:
                return name, self._starts[index]
        return "", 0
