"""Bytes too large to hold in memory: a file, or a member of an archive."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from torchkiln.support import bounds

CHUNK = 1 << 20
HEAD_SIZE = 64

# Takes an offset and a size. Gives fewer bytes only at the end.
ReadAt = Callable[[int, int], bytes]


class FormatError(Exception):
    """The bytes are not what their format demands."""


class Content(Protocol):
    @property
    def size(self) -> int: ...

    def head(self) -> bytes:
        """The first bytes, at little cost."""

    def chunks(self) -> Iterator[bytes]: ...

    def reader(self) -> AbstractContextManager[ReadAt]: ...


@dataclass(frozen=True)
class File:
    path: Path

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def head(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(HEAD_SIZE)

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb", buffering=0) as file:
            while chunk := file.read(CHUNK):
                yield chunk

    @contextmanager
    def reader(self) -> Iterator[ReadAt]:
        end = self.size
        with self.path.open("rb") as file:

            def read(offset: int, size: int) -> bytes:
                file.seek(min(offset, end))
                return file.read(max(0, min(size, end - offset)))

            yield read


class Span(NamedTuple):
    """A named part of a file, such as a section."""

    name: str
    offset: int
    size: int


def exactly(read: ReadAt, offset: int, size: int) -> bytes:
    data = read(offset, size) if size <= bounds.BINARY_TABLE.most else b""
    if len(data) != size:
        raise FormatError(f"it is cut off or damaged: {size} bytes at {offset} cannot be read")
    return data


class Edit(NamedTuple):
    """Bytes to put at an offset. Past the end, zeros fill the gap."""

    offset: int
    data: bytes


def edited(chunks: Iterable[bytes], start: int, edits: Sequence[Edit]) -> Iterator[bytes]:
    """The stream that begins at offset `start`, with the edits made in their order."""

    def padded() -> Iterator[bytes]:
        yield from chunks
        end = max((edit.offset + len(edit.data) for edit in edits), default=0)
        while position < end:
            yield bytes(min(CHUNK, end - position))

    position = start
    for chunk in padded():
        end = position + len(chunk)
        touching = [e for e in edits if e.offset < end and e.offset + len(e.data) > position]
        buffer = bytearray(chunk if touching else b"")
        for offset, data in touching:
            first, last = max(offset, position), min(offset + len(data), end)
            buffer[first - position : last - position] = data[first - offset : last - offset]
        position = end
        yield bytes(buffer) if touching else chunk


@dataclass(frozen=True)
class Edited:
    """A content as it is after some edits, with no copy of it."""

    original: Content
    edits: Sequence[Edit]

    @property
    def size(self) -> int:
        return max([self.original.size, *(edit.offset + len(edit.data) for edit in self.edits)])

    def head(self) -> bytes:
        with self.reader() as read:
            return read(0, HEAD_SIZE)

    def chunks(self) -> Iterator[bytes]:
        return edited(self.original.chunks(), 0, self.edits)

    @contextmanager
    def reader(self) -> Iterator[ReadAt]:
        end = self.size
        with self.original.reader() as read_original:

            def read(offset: int, size: int) -> bytes:
                size = max(0, min(size, end - offset))
                padded = read_original(offset, size).ljust(size, b"\0")
                return next(edited([padded], offset, self.edits))

            yield read


class TextSearch:
    """Looks for texts in a stream, also across the ends of its chunks."""

    def __init__(self, marks: list[str]) -> None:
        self._marks = marks
        self._tail = b""
        self.found: set[str] = set()

    def feed(self, chunk: bytes) -> None:
        if self._marks:
            data = self._tail + chunk
            self.found.update(mark for mark in self._marks if mark.encode() in data)
            self._tail = data[-max(map(len, self._marks)) :]
