"""Reads what the loader reads of an ELF file, in a few small reads that suit a stream."""

import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from torchkiln.formats.content import FormatError, ReadAt, exactly

MAGIC = b"\x7fELF"
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_GNU_STACK = 1, 2, 3, 4, 6, 0x6474E551
DT_NEEDED, DT_STRTAB, DT_STRSZ, DT_SONAME, DT_RPATH, DT_RUNPATH = 1, 5, 10, 14, 15, 29
DT_VERDEFNUM, DT_VERNEED, DT_VERNEEDNUM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
PF_X, PF_W, PF_R = 1, 2, 4
SMALLEST_PAGE = 4096

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<IIQQQQIIQQ")
DYNAMIC = struct.Struct("<qQ")
VERSION_FILE = struct.Struct("<HHIII")
VERSION_NAME = struct.Struct("<IHHII")
# A note's sizes of name and contents, its kind, and its name.
_BUILD_ID = re.compile(rb"\x04\0\0\0(.)\0\0\0\x03\0\0\0GNU\0", re.DOTALL)
_CPUS = {3: "i686", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv"}


class Header(NamedTuple):
    ident: bytes
    kind: int
    machine: int
    version: int
    entry: int
    segments_at: int
    sections_at: int
    flags: int
    size: int
    segment_size: int
    segment_count: int
    section_size: int
    section_count: int
    names_section: int


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical: int
    file_size: int
    memory_size: int
    align: int

    def is_aligned_to(self, size: int) -> bool:
        """Whether its places in the file and in memory agree, so that it can be mapped."""
        return (self.address - self.offset) % max(size, 1) == 0


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int


@dataclass(frozen=True)
class Elf:
    """A 64-bit little-endian file with a dynamic section."""

    header: Header
    segments: tuple[Segment, ...]
    # Tags and values, without the closing null.
    dynamic: tuple[tuple[int, int], ...]
    strings_at: int
    # The strings that the dynamic section refers to, by their offset in its table.
    strings: dict[int, str] = field(repr=False)
    # The symbol versions that it needs, by library.
    versions: dict[str, frozenset[str]]

    def texts(self, tag: int) -> list[str]:
        return [self.strings[value] for kind, value in self.dynamic if kind == tag]

    def segment(self, kind: int) -> Segment | None:
        return _first(self.segments, kind)

    def fits_pages(self, size: int) -> bool:
        return all(segment.align >= size and segment.is_aligned_to(size) for segment in self.loads)

    @property
    def loads(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.kind == PT_LOAD]

    @property
    def is_misaligned(self) -> bool:
        """No loader takes such a file."""
        return not all(segment.is_aligned_to(SMALLEST_PAGE) for segment in self.loads)

    @property
    def overstates_alignment(self) -> bool:
        """glibc before 2.35 also holds each segment to the alignment that it states."""
        return not all(segment.is_aligned_to(segment.align) for segment in self.loads)

    @property
    def dynamic_at(self) -> int:
        return next(segment.offset for segment in self.segments if segment.kind == PT_DYNAMIC)

    @property
    def needed(self) -> list[str]:
        return self.texts(DT_NEEDED)

    @property
    def soname(self) -> str | None:
        return next(iter(self.texts(DT_SONAME)), None)

    @property
    def has_runpath(self) -> bool:
        return bool(self.texts(DT_RUNPATH))

    @property
    def search_path(self) -> list[str]:
        """RUNPATH if there is one, since the loader then ignores RPATH."""
        texts = self.texts(DT_RUNPATH) or self.texts(DT_RPATH)
        return [entry for text in texts for entry in text.split(":")]

    @property
    def wants_executable_stack(self) -> bool:
        stack = self.segment(PT_GNU_STACK)
        return stack is None or bool(stack.flags & PF_X)


def cpu_of(read: ReadAt) -> str | None:
    """None for what is no ELF file for a processor: a script, or GPU code."""
    start = read(0, 20)
    if not start.startswith(MAGIC) or len(start) < 20:
        return None
    is_little = start[5] == 1
    cpu = _CPUS.get(int.from_bytes(start[18:], "little" if is_little else "big"))
    return cpu and (cpu if start[4] == 2 and is_little else f"{cpu} (32-bit or big-endian)")


def dynamic_offset(read: ReadAt) -> int | None:
    dynamic = _first(_segments(read, _header(read)), PT_DYNAMIC)
    return dynamic.offset if dynamic and dynamic.file_size else None


def read_elf(read: ReadAt) -> Elf | None:
    """None for a file that the loader has nothing to do for."""
    header = _header(read)
    segments = _segments(read, header)
    segment = _first(segments, PT_DYNAMIC)
    if not segment or not segment.file_size:
        return None
    table = exactly(read, segment.offset, segment.file_size - segment.file_size % DYNAMIC.size)
    entries = list(DYNAMIC.iter_unpack(table))
    tags = [tag for tag, _ in entries]
    dynamic = tuple(entries[: tags.index(0)] if 0 in tags else entries)
    values = dict(dynamic)
    if DT_STRTAB not in values or DT_STRSZ not in values:
        raise FormatError("its dynamic section names no string table")
    needs = _version_needs(read, segments, values)
    strings_at = _offset_of(segments, values[DT_STRTAB])
    names = exactly(read, strings_at, values[DT_STRSZ])
    with_text = (DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH)
    strings = {value: _string(names, value) for tag, value in dynamic if tag in with_text}
    versions = {
        _string(names, library): frozenset(_string(names, version) for version in wanted)
        for library, wanted in needs.items()
    }
    return Elf(header, segments, dynamic, strings_at, strings, versions)


def symbol_names(read: ReadAt, elf: Elf) -> bytes:
    """The names of all that it exports and imports, with a NUL after each."""
    return exactly(read, elf.strings_at, dict(elf.dynamic)[DT_STRSZ])


def build_id(read: ReadAt, elf: Elf) -> str | None:
    """The linker's hash of its output. It outlasts edits such as a new search path."""
    for segment in elf.segments:
        notes = exactly(read, segment.offset, segment.file_size) if segment.kind == PT_NOTE else b""
        if found := _BUILD_ID.search(notes):
            return notes[found.end() : found.end() + found[1][0]].hex()
    return None


def read_sections(read: ReadAt) -> list[tuple[str, Section]]:
    header = _header(read)
    table = exactly(read, header.sections_at, header.section_count * SECTION.size)
    sections = [Section(*row) for row in SECTION.iter_unpack(table)]
    if header.names_section >= len(sections):
        return []
    names = exactly(
        read, sections[header.names_section].offset, sections[header.names_section].size
    )
    return [(_string(names, section.name), section) for section in sections]


def _header(read: ReadAt) -> Header:
    return Header(*HEADER.unpack(exactly(read, 0, HEADER.size)))


def _segments(read: ReadAt, header: Header) -> tuple[Segment, ...]:
    table = exactly(read, header.segments_at, header.segment_count * SEGMENT.size)
    return tuple(Segment(*row) for row in SEGMENT.iter_unpack(table))


def _first(segments: tuple[Segment, ...], kind: int) -> Segment | None:
    return next((segment for segment in segments if segment.kind == kind), None)


def _offset_of(segments: tuple[Segment, ...], address: int) -> int:
    for segment in segments:
        if segment.kind == PT_LOAD and 0 <= address - segment.address < segment.file_size:
            return segment.offset + address - segment.address
    raise FormatError(f"no segment holds the address {address:#x}")


def _string(table: bytes, offset: int) -> str:
    end = table.find(b"\0", min(offset, len(table)))
    if end < 0:
        raise FormatError("a name lies outside its string table")
    return table[offset:end].decode(errors="surrogateescape")


def _version_needs(
    read: ReadAt, segments: tuple[Segment, ...], values: dict[int, int]
) -> dict[int, list[int]]:
    needs: dict[int, list[int]] = {}
    if DT_VERNEED not in values:
        return needs
    at = _offset_of(segments, values[DT_VERNEED])
    for _ in range(values.get(DT_VERNEEDNUM, 0)):
        _, count, library, first, following = VERSION_FILE.unpack(exactly(read, at, 16))
        name_at = at + first
        for _ in range(count):
            *_, name, step = VERSION_NAME.unpack(exactly(read, name_at, 16))
            needs.setdefault(library, []).append(name)
            name_at += step
        if not following:
            break
        at += following
    return needs
