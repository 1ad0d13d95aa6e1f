"""Lists the GPU code in an ELF file, from the headers of its fat binaries alone."""

import struct
from collections import Counter

from torchkiln.formats.content import FormatError, ReadAt
from torchkiln.formats.elf import exactly, read_sections

_SECTIONS = (".nv_fatbin", "__nv_relfatbin")
_MAGIC = 0xBA55ED50
# Magic, version, header size, size of the entries.
_CONTAINER = struct.Struct("<IHHQ")
# Kind, header size, payload size, architecture, flags.
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")
_KINDS = {1: "compute", 2: "sm"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_PADDING = 8


def gpu_code(read: ReadAt) -> Counter[str]:
    """How many entries there are of each kind, by names such as sm_70 and compute_80."""
    found: Counter[str] = Counter()
    for name, section in read_sections(read):
        at, end = section.offset, section.offset + section.size
        while name in _SECTIONS and at + _CONTAINER.size <= end:
            magic, _, header_size, size = _CONTAINER.unpack(exactly(read, at, _CONTAINER.size))
            if magic == 0:
                at += _PADDING
                continue
            if magic != _MAGIC or header_size < _CONTAINER.size or at + header_size + size > end:
                raise FormatError(f"its GPU code is damaged at offset {at}")
            found.update(_entries(read, at + header_size, at + header_size + size))
            at += header_size + size
    return found


def _entries(read: ReadAt, at: int, end: int) -> list[str]:
    names = []
    while at < end:
        kind, header_size, size, number, flags = _ENTRY.unpack(exactly(read, at, _ENTRY.size))
        if header_size < _ENTRY.size or at + header_size + size > end:
            raise FormatError(f"its GPU code is damaged at offset {at}")
        if kind in _KINDS:
            suffix = "".join(letter for bit, letter in _SUFFIXES.items() if flags & bit)
            names.append(f"{_KINDS[kind]}_{number}{suffix}")
        at += header_size + size
    return names
