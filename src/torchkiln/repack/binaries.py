"""The binaries of a wheel that is being repacked, and what they were found to need."""

import posixpath
from concurrent.futures import Future
from dataclasses import dataclass, field

from torchkiln.formats.content import Content
from torchkiln.formats.elf import Elf
from torchkiln.packages.loaders import Linked
from torchkiln.repack.library_folders import LibraryFolder


@dataclass(eq=False)
class Binary:
    # Where it lies, or will lie, in the wheel.
    path: str
    content: Content
    parsed: Future[Linked | None]
    # Where it comes from and its name there, if it is being bundled.
    bundled_from: LibraryFolder | None = None
    source_name: str = ""
    # The search paths of the files that led to it, which the loader also follows.
    inherited: tuple[LibraryFolder, ...] = ()
    optional_needs: tuple[str, ...] = ()
    # For each name that it needs, the path in the wheel that it resolves to.
    links: dict[str, str] = field(default_factory=dict)
    # The wheel's folders that hold what it needs, and the NVIDIA libraries left out for it.
    uses: set[str] = field(default_factory=set)
    nvidia_left_out: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def linked(self) -> Linked | None:
        return self.parsed.result()

    @property
    def elf(self) -> Elf | None:
        return self.linked if isinstance(self.linked, Elf) else None


@dataclass(frozen=True)
class Closure:
    binaries: dict[str, Binary]
    # What the config's `exclude` leaves to the machine.
    excluded: set[str]
    # Libraries that are dropped, and the one that takes the place of each.
    replaced: dict[str, str] = field(default_factory=dict)
    # What the torch that it is for brings along.
    from_torch: set[str] = field(default_factory=set)

    @property
    def nvidia_left_out(self) -> set[str]:
        return {name for binary in self.binaries.values() for name in binary.nvidia_left_out}
