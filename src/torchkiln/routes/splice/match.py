"""Finds the unpatched object code in the official library, instruction for instruction.

That proves that the source, the compiler and the flags are those of the official build. It also
gives the address of each of the file's private functions and variables.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from torchkiln.formats import elf_object as elf
from torchkiln.formats.elf_library import Library
from torchkiln.formats.elf_object import ObjectFile, Relocation, Symbol
from torchkiln.routes.splice.instructions import (
    Correspondence,
    after_padding,
    correspond,
    is_same_outside,
)
from torchkiln.routes.splice.pieces import constant_at
from torchkiln.routes.splice.refusals import Unsafe

# Gives the offsets of the instructions in each run of code.
Disassembler = Callable[[Sequence[bytes]], list[list[int]]]
_DIFFERS = "is not the same in the official library"
_MOST_PADDING = 64
# The compiler counts unnamed things, and the count depends on the system's headers.
_NUMBERED = re.compile(r"\.rodata\.(\._(?:anon_)?\d+)")
# The linker gathers these from all files.
_SET_APART = re.compile(r"\.text\.(unlikely|startup|hot|exit)\b")
_CLONE_NUMBER = re.compile(r"\.\d+")


@dataclass
class Found:
    """Where the library has one source file."""

    # Of its local symbols.
    addresses: dict[str, int] = field(default_factory=dict)
    # Of the functions that many files have a copy of: those where the library's is this file's,
    # and those where it is at least the same.
    owned: set[str] = field(default_factory=set)
    same: set[str] = field(default_factory=set)
    # All the code that was compared.
    spans: list[range] = field(default_factory=list)


def find(file: ObjectFile, file_name: str, library: Library, disassemble: Disassembler) -> Found:
    wanted = {symbol.name for symbol in file.symbols}
    candidates = sorted(library.locals_of(file_name), key=lambda each: -len(wanted & each.keys()))
    problems = []
    for local_symbols in candidates:
        try:
            return _Matcher(file, library, _renumbered(local_symbols, file)).run(disassemble)
        except Unsafe as problem:
            problems.append(problem)
    raise problems[0]


def _renumbered(theirs: dict[str, Symbol], file: ObjectFile) -> dict[str, Symbol]:
    """Their clones, such as `f.constprop.180`, under our numbers, where each side has just one."""
    own = _clones(each for each in file.symbols if each.binding == elf.STB_LOCAL)
    found = dict(theirs)
    for stem, names in _clones(theirs.values()).items():
        if len(names) == len(own[stem]) == 1:
            found[own[stem][0]] = found.pop(names[0])._replace(name=own[stem][0])
    return found


def _clones(symbols: Iterable[Symbol]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for symbol in symbols:
        if symbol.kind == elf.STT_FUNC and _CLONE_NUMBER.search(symbol.name):
            found[_CLONE_NUMBER.sub("", symbol.name)].append(symbol.name)
    return found


class _Matcher:
    def __init__(self, file: ObjectFile, library: Library, local: dict[str, Symbol]) -> None:
        self._file, self._library = file, library
        # Constants such as the `{0}` of a call. They are told by their bytes, not by their names.
        self._numbered = {
            number: name[1]
            for number, section in enumerate(file.sections)
            if (name := _NUMBERED.fullmatch(section.name)) and not section.relocations
        }
        numbered = set(self._numbered.values())
        self._local = {name: each for name, each in local.items() if name not in numbered}
        self._symbols: dict[int, list[Symbol]] = defaultdict(list)
        for symbol in sorted(file.symbols, key=lambda each: each.value):
            is_named = symbol.kind != elf.STT_SECTION and not symbol.name.startswith(".L")
            is_inside = 0 < symbol.section < len(file.sections)
            if is_named and is_inside and not file.sections[symbol.section].has(elf.SHF_MERGE):
                self._symbols[symbol.section].append(symbol)
        # Where the library has each section, by its number.
        self._spans: dict[int, range] = {}
        for number, symbols in self._symbols.items():
            if theirs := [each for each in map(self._theirs, symbols) if each]:
                end = max(each.value + each.size for each in theirs)
                self._spans[number] = range(min(each.value for each in theirs), end)
        # Of the code with the same instructions. None where the bytes are the same too.
        self._alike: dict[int, Correspondence | None] = {}

    def _theirs(self, symbol: Symbol) -> Symbol | None:
        known = self._local if symbol.binding == elf.STB_LOCAL else self._library.shared
        return known.get(symbol.name)

    def _bytes(self, number: int) -> bytes:
        return self._library.at(self._spans[number].start, len(self._spans[number]))

    def _fields(self, number: int) -> set[int]:
        return {each.offset for each in self._file.sections[number].relocations}

    def run(self, disassemble: Disassembler) -> Found:
        sections, found = self._file.sections, Found()
        code = [number for number in self._spans if sections[number].has(elf.SHF_EXECINSTR)]
        self._align(code, disassemble)
        plain = [number for number in code if not sections[number].has(elf.SHF_GROUP)]
        owned = self._owned(plain, code)
        # Code first: a function is the better thing to name.
        for number in [*plain, *owned, *self._symbols]:
            if not sections[number].has(elf.SHF_GROUP) or number in owned:
                self._require_same(number)
        names = {symbol.name for symbol in self._file.symbols}
        for symbol in self._local.values():
            if symbol.kind == elf.STT_FUNC and symbol.name not in names:
                raise Unsafe(symbol.name, "is only in the official library")
        self._require_nothing_between(plain, code)
        for number in filter(self._is_same_code, code):
            found.spans.append(self._spans[number])
            if sections[number].has(elf.SHF_GROUP):
                found.same.update(each.name for each in self._symbols[number])
        found.owned = {each.name for number in owned for each in self._symbols[number]}
        found.addresses = {name: self._local[name].value for name in names & self._local.keys()}
        return found

    def _require_nothing_between(self, plain: list[int], code: list[int]) -> None:
        """A file's functions lie together, so another one among them is missing from our source."""
        sections = self._file.sections
        usual = [self._spans[n] for n in plain if not _SET_APART.match(sections[n].name)]
        if not usual:
            return
        end = max(span.stop for span in usual)
        own = {t.value for n in code for t in map(self._theirs, self._symbols[n]) if t}
        for function in self._library.functions_from(min(span.start for span in usual)):
            if function.value >= end:
                break
            if function.value not in own:
                raise Unsafe(function.name, "is only in the official library")

    def _align(self, code: list[int], disassemble: Disassembler) -> None:
        sections, others = self._file.sections, []
        for number in code:
            if is_same_outside(sections[number].data, self._bytes(number), self._fields(number)):
                self._alike[number] = None
            else:
                others.append(number)
        listings = disassemble([sections[number].data for number in others])
        for number, starts in zip(others, listings, strict=True):
            data, fields = sections[number].data, self._fields(number)
            if pairs := correspond(data, starts, fields, self._bytes(number)):
                self._alike[number] = pairs

    def _owned(self, plain: list[int], code: list[int]) -> set[int]:
        """The linker puts the copies that it keeps of a file's right after its other functions."""
        repeated = {self._spans[number].start: number for number in {*code} - {*plain}}
        owned = set()
        for number in plain:
            end = self._spans[number].stop
            while following := next(self._library.functions_from(end), None):
                if following.value not in repeated or repeated[following.value] in owned:
                    break
                owned.add(repeated[following.value])
                end = self._spans[repeated[following.value]].stop
        return owned

    def _require_same(self, number: int) -> None:
        section, symbols = self._file.sections[number], self._symbols[number]
        is_code = section.has(elf.SHF_EXECINSTR)
        for symbol in symbols:
            # A constant of its own can be copied, if it has another name there.
            is_needed = is_code or section.has(elf.SHF_WRITE) or symbol.binding != elf.STB_LOCAL
            if is_needed and not self._theirs(symbol):
                raise Unsafe(symbol.name, "is not in the official library")
        if number in self._spans and not (self._is_same_code if is_code else self._is_same_data)(
            number
        ):
            raise Unsafe(symbols[0].name, _DIFFERS)

    def _is_same_data(self, number: int) -> bool:
        section = self._file.sections[number]
        if section.header.kind == elf.SHT_NOBITS or section.has(elf.SHF_TLS):
            return len(self._spans[number]) == len(section.data)
        halves = [at + half for at in self._fields(number) for half in (0, 4)]
        return is_same_outside(section.data, self._bytes(number), halves)

    def _is_same_code(self, number: int) -> bool:
        relocations = self._file.sections[number].relocations
        return number in self._alike and all(self._leads_right(number, r) for r in relocations)

    def _destination(self, number: int, relocation: Relocation) -> int:
        """Where the library's instruction leads, were its distance the end of it."""
        start, pairs, offset = self._spans[number].start, self._alike[number], relocation.offset
        if pairs and offset in pairs.jumps:
            return start + pairs.jumps[offset]
        place = start + (pairs.fields[offset] if pairs else offset)
        return place + 4 + self._library.distance_at(place)

    def _leads_right(self, number: int, relocation: Relocation) -> bool:
        """Whether the library's instruction refers to the same thing as ours."""
        is_direct = relocation.kind in (elf.R_PC32, elf.R_PLT32)
        if not is_direct and relocation.kind not in elf.R_THROUGH_GOT:
            return True
        library, symbol = self._library, self._file.symbols[relocation.symbol]
        destination, beyond = self._destination(number, relocation), relocation.addend + 4
        address = destination - beyond
        if constant := constant_at(self._file, relocation):
            return library.at(address, len(constant[0].data)) == constant[0].data
        if symbol.binding == elf.STB_LOCAL:
            return self._is_at(symbol.section, symbol.value + beyond, destination)
        if (theirs := library.shared.get(symbol.name)) and theirs.value == address:
            return True
        name = library.called_by_stub(address) if is_direct else library.slots.get(address)
        # A slot that holds the address of a hidden symbol has no name.
        return name == symbol.name or (name is None and not is_direct and bool(theirs))

    def _is_at(self, number: int, offset: int, address: int) -> bool:
        """Jump tables and other constants without a name cannot be found, and pass."""
        if number in self._numbered:
            data = self._file.sections[number].data
            return self._library.at(address - offset, len(data)) == data
        if number not in self._spans:
            return not self._file.sections[number].has(elf.SHF_EXECINSTR)
        start = self._spans[number].start
        if pairs := self._alike.get(number):
            at = address + after_padding(self._library.at(address, _MOST_PADDING), 0)
            return pairs.starts.get(offset) == at - start
        # If that code differs, it is the one to name.
        is_other_code = (
            self._file.sections[number].has(elf.SHF_EXECINSTR) and number not in self._alike
        )
        return address == start + offset or (is_other_code and address in self._spans[number])
