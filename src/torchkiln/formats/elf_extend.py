"""The edits that add code, data and symbols to a shared library for x86-64.

Nothing in the library moves. The loader's tables cannot grow where they are, so longer copies go
into new segments at the end, with the new code.
"""

import hashlib
import struct
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from torchkiln.formats import elf
from torchkiln.formats.content import Edit, FormatError
from torchkiln.formats.elf import PF_R, PF_W, PF_X, PT_LOAD, SMALLEST_PAGE, Section, Segment
from torchkiln.formats.elf_library import Library
from torchkiln.formats.elf_object import (
    RELOCATION,
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHF_WRITE,
    SHT_PROGBITS,
    STB_WEAK,
    SYMBOL,
    Symbol,
)

_PT_GNU_EH_FRAME = 0x6474E550
_DT_HASH, _DT_RELASZ = 4, 8
# The tag that gives each table's address.
_TAGS = {
    ".dynstr": elf.DT_STRTAB,
    ".dynsym": 6,
    ".rela.dyn": 7,
    ".gnu.hash": 0x6FFFFEF5,
    ".gnu.version": 0x6FFFFFF0,
    ".gnu.version_r": elf.DT_VERNEED,
}
_HASH_HEADER = struct.Struct("<4I")
# Version 1, with 32-bit distances: the only form that linkers write.
_FRAME_INDEX = b"\x01\x1b\x03\x3b"
_UNVERSIONED = 1
_REMOVED = ".removed"


@dataclass
class Block:
    address: int
    data: bytearray = field(default_factory=bytearray)

    def add(self, data: bytes, align: int) -> int:
        """Gives its address."""
        self.data += bytes(-(self.address + len(self.data)) % max(align, 1))
        self.data += data
        return self.address + len(self.data) - len(data)

    def put(self, address: int, data: bytes) -> None:
        self.data[address - self.address : address - self.address + len(data)] = data

    def holds(self, address: int) -> bool:
        return self.address <= address < self.address + len(self.data)


class Import(NamedTuple):
    binding: int
    # Both None for a symbol without a version.
    library: str | None = None
    version: str | None = None


class LoaderRelocation(NamedTuple):
    address: int
    kind: int
    name: str | None
    addend: int


@dataclass
class Extension:
    """The blocks lie in this order, from `free_address` up, and share no page."""

    code: Block
    variables: Block
    constants: Block
    relocations: list[LoaderRelocation] = field(default_factory=list)
    imports: dict[str, Import] = field(default_factory=dict)
    # The section of one in the new blocks is filled in here.
    exports: list[Symbol] = field(default_factory=list)
    # Exports that nothing is to find any more, and imports that may then be absent.
    withdrawn: set[str] = field(default_factory=set)
    # The address of each new function, and of its unwinding record.
    frames: list[tuple[int, int]] = field(default_factory=list)
    # New bytes for addresses in the library.
    overwritten: dict[int, bytes] = field(default_factory=dict)


def whole_pages(size: int) -> int:
    return size + -size % SMALLEST_PAGE


def free_address(library: Library) -> int:
    return whole_pages(max(load.address + load.memory_size for load in library.elf.loads))


def extend(library: Library, new: Extension) -> list[Edit]:
    if absent := [name for name in (*_TAGS, ".eh_frame_hdr") if name not in library.sections]:
        raise FormatError(f"{library.path.name} has no section {absent[0]}")
    symbols = _Symbols(library, new)
    tables = Block(new.constants.address, bytearray(new.constants.data))
    contents = symbols.tables()
    places = {name: (tables.add(data, 8), len(data)) for name, data in contents.items()}
    index = _frame_index(library, new, tables.add(b"", 8))
    places[".eh_frame_hdr"] = tables.add(index, 8), len(index)
    count = len(library.elf.segments) + 3
    places["segments"] = (
        tables.add(bytes(count * elf.SEGMENT.size), 8),
        count * elf.SEGMENT.size,
    )

    # No segment may be empty.
    blocks = [Block(each.address, each.data or bytearray(8)) for each in (new.code, new.variables)]
    blocks.append(tables)
    loads, end = [], len(library.data)
    for block, flags in zip(blocks, (PF_R | PF_X, PF_R | PF_W, PF_R), strict=True):
        at, size = block.address, len(block.data)
        loads.append(Segment(PT_LOAD, flags, whole_pages(end), at, at, size, size, SMALLEST_PAGE))
        end = whole_pages(end) + size
    shift = loads[-1].offset - loads[-1].address
    tables.put(places["segments"][0], _segments(library, loads, places, shift))

    names, sections = _sections(library, loads, places, symbols.needed_count, end)
    header = library.elf.header._replace(
        segments_at=places["segments"][0] + shift,
        segment_count=count,
        sections_at=end + len(names),
        section_count=len(sections) // elf.SECTION.size,
    )
    edits = [
        Edit(0, elf.HEADER.pack(*header)),
        Edit(library.elf.dynamic_at, _dynamic(library, places, symbols.needed_count)),
        *(Edit(load.offset, bytes(each.data)) for load, each in zip(loads, blocks, strict=True)),
        Edit(end, names + sections),
    ]
    if calls := library.sections.get(".rela.plt"):
        edits.append(Edit(calls.offset, symbols.renumbered(".rela.plt")))
    for address, data in sorted(new.overwritten.items()):
        offset = library.offset_of(address)
        assert offset is not None
        edits.append(Edit(offset, data))
    return [*edits, *_new_build_id(library, edits)]


class _Entry(NamedTuple):
    name: str
    row: bytes
    version: int
    # Its number in the old table; None for a new one.
    old: int | None
    # Exports are ordered by the bucket of their hash. All others come first.
    bucket: int = -1
    hash: int = 0


class _Symbols:
    """The tables that number the dynamic symbols."""

    def __init__(self, library: Library, new: Extension) -> None:
        self._library, self._new = library, new
        self._strings = bytearray(library.section(".dynstr"))
        self._needs = self._read_needs()
        table = library.section(".gnu.hash")
        self._bucket_count, self._first, words, self._shift = _HASH_HEADER.unpack_from(table)
        buckets_at = _HASH_HEADER.size + 8 * words
        self._filter = array("Q", table[_HASH_HEADER.size : buckets_at])
        self._old_hashes = array("I", table[buckets_at:])
        self._last_version = max(
            [
                _UNVERSIONED,
                dict(library.elf.dynamic).get(elf.DT_VERDEFNUM, 0),
                *(row[2] for rows in self._needs.values() for row in rows),
            ]
        )
        self._entries = sorted([*self._old(), *self._added()], key=lambda entry: entry.bucket)
        self._numbers = {entry.old: number for number, entry in enumerate(self._entries)}

    @property
    def needed_count(self) -> int:
        return len(self._needs)

    def tables(self) -> dict[str, bytes]:
        by_name = {entry.name: number for number, entry in enumerate(self._entries)}
        added = (
            RELOCATION.pack(address, kind, by_name[name] if name else 0, addend)
            for address, kind, name, addend in self._new.relocations
        )
        return {
            ".dynsym": b"".join(entry.row for entry in self._entries),
            ".gnu.version": array("H", [entry.version for entry in self._entries]).tobytes(),
            ".gnu.version_r": b"".join(self._packed_needs()),
            ".gnu.hash": self._hash_table(),
            ".rela.dyn": self.renumbered(".rela.dyn") + b"".join(added),
            ".dynstr": bytes(self._strings),
        }

    def renumbered(self, section: str) -> bytes:
        words = array("I", self._library.section(section))
        words[3::6] = array("I", map(self._numbers.__getitem__, words[3::6]))
        return words.tobytes()

    def _string(self, text: str) -> int:
        start = len(self._strings)
        self._strings += text.encode(errors="surrogateescape") + b"\0"
        return start

    def _text(self, start: int) -> str:
        return self._strings[start : self._strings.index(0, start)].decode()

    def _old(self) -> Iterator[_Entry]:
        rows, count = self._library.section(".dynsym"), self._bucket_count
        versions = array("H", self._library.section(".gnu.version"))
        starts = {first: bucket for bucket, first in enumerate(self._old_hashes[:count]) if first}
        bucket = -1
        for number, symbol in enumerate(self._library.dynamic_symbols):
            row = rows[number * SYMBOL.size : (number + 1) * SYMBOL.size]
            bucket = starts.get(number, bucket)
            hashed = self._old_hashes[count + number - self._first] if bucket >= 0 else 0
            entry = _Entry(symbol.name, row, versions[number], number, bucket, hashed)
            if symbol.name not in self._new.withdrawn:
                yield entry
            elif symbol.section:
                # The library's own PLT still asks for it when it is loaded.
                renamed = self._export(symbol._replace(name=symbol.name + _REMOVED))
                yield renamed._replace(old=number)
            else:
                weak = symbol._replace(binding=STB_WEAK)
                yield entry._replace(row=weak.packed(SYMBOL.unpack(row)[0]))

    def _added(self) -> Iterator[_Entry]:
        for name, wanted in sorted(self._new.imports.items()):
            row = Symbol(name, wanted.binding, 0, 0, 0, 0, 0).packed(self._string(name))
            yield _Entry(name, row, self._version_number(wanted), None)
        blocks = self._new.code, self._new.variables, self._new.constants
        first = len(self._library.section_list)
        for symbol in self._new.exports:
            holders = (first + n for n, block in enumerate(blocks) if block.holds(symbol.value))
            yield self._export(symbol._replace(section=next(holders, symbol.section)))

    def _export(self, symbol: Symbol) -> _Entry:
        hashed = 5381
        for byte in symbol.name.encode(errors="surrogateescape"):
            hashed = (hashed * 33 + byte) & 0xFFFFFFFF
        bits = 1 << hashed % 64 | 1 << (hashed >> self._shift) % 64
        self._filter[hashed // 64 % len(self._filter)] |= bits
        row = symbol.packed(self._string(symbol.name))
        return _Entry(symbol.name, row, _UNVERSIONED, None, hashed % self._bucket_count, hashed)

    def _hash_table(self) -> bytes:
        first = sum(entry.bucket < 0 for entry in self._entries)
        buckets, chain = array("I", bytes(4 * self._bucket_count)), array("I")
        for number, entry in enumerate(self._entries[first:], first):
            if buckets[entry.bucket]:
                # The lowest bit marks the last of a bucket.
                chain[-1] &= ~1
            else:
                buckets[entry.bucket] = number
            chain.append(entry.hash | 1)
        header = _HASH_HEADER.pack(self._bucket_count, first, len(self._filter), self._shift)
        return header + self._filter.tobytes() + buckets.tobytes() + chain.tobytes()

    def _read_needs(self) -> dict[int, list[tuple[int, ...]]]:
        """For each library's name, the hash, flags, number and name of each version."""
        table, at = self._library.section(".gnu.version_r"), 0
        needs: dict[int, list[tuple[int, ...]]] = {}
        for _ in range(self._library.sections[".gnu.version_r"].info):
            _, count, name, start, step = elf.VERSION_FILE.unpack_from(table, at)
            for _ in range(count):
                *row, following = elf.VERSION_NAME.unpack_from(table, at + start)
                needs.setdefault(name, []).append(tuple(row))
                start += following
            at += step
        return needs

    def _version_number(self, wanted: Import) -> int:
        if not wanted.library or not wanted.version:
            return _UNVERSIONED
        name = next((at for at in self._needs if self._text(at) == wanted.library), None)
        rows = self._needs.setdefault(name or self._string(wanted.library), [])
        for _, _, number, text in rows:
            if self._text(text) == wanted.version:
                return number
        self._last_version += 1
        text = self._string(wanted.version)
        rows.append((_version_hash(wanted.version), 0, self._last_version, text))
        return self._last_version

    def _packed_needs(self) -> Iterator[bytes]:
        size = elf.VERSION_NAME.size
        for number, (name, rows) in enumerate(self._needs.items(), 1):
            step = size * (len(rows) + 1) if number < len(self._needs) else 0
            yield elf.VERSION_FILE.pack(1, len(rows), name, size, step)
            for count, row in enumerate(rows, 1):
                yield elf.VERSION_NAME.pack(*row, size if count < len(rows) else 0)


def _version_hash(name: str) -> int:
    hashed = 0
    for byte in name.encode():
        hashed = (hashed << 4) + byte
        hashed = (hashed ^ (hashed & 0xF0000000) >> 24) & 0x0FFFFFFF
    return hashed


def _frame_index(library: Library, new: Extension, address: int) -> bytes:
    """The sorted table in which an exception finds each function's unwinding record."""
    old = library.section(".eh_frame_hdr")
    if not old.startswith(_FRAME_INDEX):
        raise FormatError(f"{library.path.name} has an unusual .eh_frame_hdr")
    shift = library.sections[".eh_frame_hdr"].address - address
    records, count = struct.unpack_from("<iI", old, 4)
    table = array("i", [each + shift for each in array("i", old[12 : 12 + 8 * count])])
    table.extend(each - address for pair in sorted(new.frames) for each in pair)
    return _FRAME_INDEX + struct.pack("<iI", records + shift, len(table) // 2) + table.tobytes()


Places = dict[str, tuple[int, int]]


def _segments(library: Library, loads: list[Segment], places: Places, shift: int) -> bytes:
    moved = {_PT_GNU_EH_FRAME: places[".eh_frame_hdr"], elf.PT_PHDR: places["segments"]}
    segments = list(library.elf.segments)
    for number, old in enumerate(segments):
        if old.kind in moved:
            at, size = moved[old.kind]
            segments[number] = Segment(old.kind, old.flags, at + shift, at, at, size, size, 4)
    after = max(number for number, each in enumerate(segments) if each.kind == PT_LOAD) + 1
    segments[after:after] = loads
    return b"".join(elf.SEGMENT.pack(*segment) for segment in segments)


def _dynamic(library: Library, places: Places, needed_count: int) -> bytes:
    changed = {tag: places[name][0] for name, tag in _TAGS.items()}
    changed[elf.DT_STRSZ], changed[_DT_RELASZ] = places[".dynstr"][1], places[".rela.dyn"][1]
    changed[elf.DT_VERNEEDNUM] = needed_count
    # The older kind of hash table has the old numbers, and no loader of ours needs it.
    rows = [(tag, changed.get(tag, old)) for tag, old in library.elf.dynamic if tag != _DT_HASH]
    return b"".join(elf.DYNAMIC.pack(*row) for row in [*rows, (0, 0)])


def _sections(
    library: Library, loads: list[Segment], places: Places, needed_count: int, names_at: int
) -> tuple[bytes, bytes]:
    """Their names and their table. The loader ignores both, but linkers go by them."""
    shift, rows = loads[-1].offset - loads[-1].address, []
    for name, old in library.section_list:
        row = old._replace(info=needed_count) if name == ".gnu.version_r" else old
        if name in places:
            at, size = places[name]
            row = row._replace(address=at, offset=at + shift, size=size)
        rows.append(row._replace(kind=SHT_PROGBITS) if name == ".hash" else row)
    own = library.elf.header.names_section
    names = library.section(library.section_list[own][0])
    sizes = loads[0].file_size, loads[1].file_size, min(places.values())[0] - loads[2].address
    kinds = {".text.added": SHF_EXECINSTR, ".data.added": SHF_WRITE, ".rodata.added": 0}
    for (name, flags), load, size in zip(kinds.items(), loads, sizes, strict=True):
        place = load.address, load.offset, size
        rows.append(Section(len(names), SHT_PROGBITS, SHF_ALLOC | flags, *place, 0, 0, 64, 0))
        names += name.encode() + b"\0"
    names += bytes(-(names_at + len(names)) % 8)
    rows[own] = rows[own]._replace(offset=names_at, size=len(names))
    return names, b"".join(elf.SECTION.pack(*row) for row in rows)


def _new_build_id(library: Library, edits: list[Edit]) -> list[Edit]:
    """Tools take two files with one id for the same build."""
    note = library.sections.get(".note.gnu.build-id")
    if not note:
        return []
    digest = hashlib.shake_256(library.section(".note.gnu.build-id"))
    for edit in edits:
        digest.update(edit.data)
    return [Edit(note.offset + 16, digest.digest(note.size - 16))]
