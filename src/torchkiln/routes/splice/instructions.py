"""Compares two assemblies of the same instructions.

An assembler chooses how long each jump is and what it pads with. Its choices depend on its version
and on the neighbouring functions, so they may differ where the compiler's output did not.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

_PADDING = re.compile(
    rb"(?:[\x66\x2e]*(?:\x90|\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5})))*"
)
_JUMP = re.compile(rb"(?P<short>[\xeb\x70-\x7f]).|(?P<long>[\xe8\xe9]|\x0f[\x80-\x8f]).{4}", re.S)
_LONG_FORM = {b"\xeb": b"\xe9"} | {bytes([0x70 + n]): bytes([0x0F, 0x80 + n]) for n in range(16)}


@dataclass(frozen=True)
class Correspondence:
    """From offsets in our code to offsets in theirs."""

    # Of each instruction, with padding taken for the instruction after it.
    starts: dict[int, int]
    # Where their jump leads, for each of ours that the linker fills in.
    jumps: dict[int, int]
    # Of the linker's other fields.
    fields: dict[int, int]


def _jump(code: bytes, start: int) -> tuple[bytes, int, int] | None:
    """Its opcode in the long form, its end, and where it leads."""
    found = _JUMP.match(code, start)
    if not found:
        return None
    opcode = found["short"] or found["long"]
    distance = int.from_bytes(found[0][len(opcode) :], "little", signed=True)
    return _LONG_FORM.get(opcode, opcode), found.end(), found.end() + distance


def after_padding(code: bytes, start: int) -> int:
    found = _PADDING.match(code, start)
    return found.end() if found else start


def is_same_outside(ours: bytes, theirs: bytes, fields: Collection[int]) -> bool:
    """`fields` are where the linker writes four bytes."""
    filled = bytearray(ours)
    for at in fields:
        # It turns a load from the GOT into a lea, if the symbol is the library's own.
        if at > 1 and (ours[at - 2], theirs[at - 2 : at - 1]) == (0x8B, b"\x8d"):
            filled[at - 2] = 0x8D
        filled[at : at + 4] = theirs[at : at + 4]
    return len(ours) == len(theirs) and filled == theirs


def correspond(
    ours: bytes, boundaries: Sequence[int], fields: Collection[int], theirs: bytes
) -> Correspondence | None:
    """None unless the instructions are the same. `boundaries` are the starts of ours."""
    found, inner, at = Correspondence({}, {}, {}), [], 0
    for start, end in pairwise([*boundaries, len(ours)]):
        at = found.starts[start] = after_padding(theirs, at)
        if after_padding(ours, start) > start:
            continue
        if own := _jump(ours, start):
            other = _jump(theirs, at)
            if not other or other[0] != own[0]:
                return None
            if end - 4 in fields and end - 4 > start:
                found.jumps[end - 4] = other[2]
            else:
                inner.append((own[2], other[2]))
            at = other[1]
            continue
        inside = [each - start for each in range(start, end) if each in fields]
        if not is_same_outside(ours[start:end], theirs[at : at + end - start], inside):
            return None
        found.fields.update({start + each: at + each for each in inside})
        at += end - start
    at = found.starts[len(ours)] = after_padding(theirs, at)
    agree = all(
        target >= 0 and found.starts.get(own) == after_padding(theirs, target)
        for own, target in inner
    )
    return found if agree and at == len(theirs) else None
