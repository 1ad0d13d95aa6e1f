"""Reads a compiler's output for x86-64: sections, symbols and relocations."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torchkiln.formats.content import FormatError
from torchkiln.formats.elf import Section, read_sections

SYMBOL = struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")

SHT_PROGBITS, SHT_SYMTAB, SHT_RELA, SHT_NOBITS = 1, 2, 4, 8
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_MERGE, SHF_STRINGS = 0x1, 0x2, 0x4, 0x10, 0x20
SHF_GROUP, SHF_TLS = 0x200, 0x400
STB_LOCAL, STB_GLOBAL, STB_WEAK = 0, 1, 2
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE, STT_TLS = 0, 1, 2, 3, 4, 6
STV_DEFAULT = 0
R_64, R_PC32, R_PLT32, R_GLOB_DAT, R_JUMP_SLOT, R_RELATIVE = 1, 2, 4, 6, 7, 8
R_DTPMOD64, R_DTPOFF64, R_TLSGD, R_TLSLD, R_DTPOFF32 = 16, 17, 19, 20, 21
# GOTPCREL, and its two forms that let a linker change the instruction.
R_THROUGH_GOT = (9, 41, 42)


class Symbol(NamedTuple):
    name: str
    binding: int
    kind: int
    visibility: int
    # 0 if it is defined elsewhere.
    section: int
    value: int
    size: int

    def packed(self, name_at: int) -> bytes:
        info = self.binding << 4 | self.kind
        return SYMBOL.pack(name_at, info, self.visibility, self.section, self.value, self.size)


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: int
    addend: int


@dataclass(frozen=True)
class ObjectSection:
    name: str
    header: Section
    data: bytes
    relocations: list[Relocation]

    def has(self, flag: int) -> bool:
        return bool(self.header.flags & flag)


@dataclass(frozen=True)
class ObjectFile:
    sections: list[ObjectSection]
    symbols: list[Symbol]


def symbol_of(row: tuple[int, ...], names: bytes) -> Symbol:
    start, info, other, section, value, size = row
    name = names[start : names.index(0, start)].decode(errors="surrogateescape")
    return Symbol(name, info >> 4, info & 15, other & 3, section, value, size)


def read_object(path: Path) -> ObjectFile:
    data = path.read_bytes()
    headers = read_sections(lambda offset, size: data[offset : offset + size])
    if not headers:
        raise FormatError("it has more sections than an ELF header can count")

    def contents(header: Section) -> bytes:
        if header.kind == SHT_NOBITS:
            return bytes(header.size)
        return data[header.offset : header.offset + header.size]

    sections = [ObjectSection(name, header, contents(header), []) for name, header in headers]
    symbols: list[Symbol] = []
    for section in sections:
        if section.header.kind == SHT_RELA:
            rows = RELOCATION.iter_unpack(section.data)
            sections[section.header.info].relocations.extend(map(Relocation._make, rows))
        elif section.header.kind == SHT_SYMTAB:
            names = sections[section.header.link].data
            symbols = [symbol_of(row, names) for row in SYMBOL.iter_unpack(section.data)]
    return ObjectFile(sections, symbols)
