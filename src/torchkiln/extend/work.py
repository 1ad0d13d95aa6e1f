"""What is done for a package up to its repack, by either route."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from torchkiln.builders.wheelhouse import Supply
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import PackageWheel
from torchkiln.repack.closure import Search
from torchkiln.support.offline import Folder


@dataclass(frozen=True)
class Raw:
    wheel: PackageWheel
    search: Search
    provenance: dict[str, Any]
    # New contents for some files, or None for those to be deleted.
    overlay: dict[str, bytes | None] = field(default_factory=dict)


class Work(Protocol):
    def get_source(self) -> None:
        """Call this first. It refuses patches that do not fit."""

    def prepare(self) -> None:
        """Does all else that can refuse the package, while there is no torch yet."""

    def key(self, torch: TorchWheel) -> str:
        """A fingerprint of what `run` will give."""

    def run(self, torch: TorchWheel) -> Raw:
        """Does the long work, unless it was done before."""

    def library_folders(self) -> list[Path]:
        """Where smoke finds the libraries that the wheel leaves to the system."""

    def supplies(self, folder: Folder) -> Iterator[Supply]:
        """What it downloads besides its source."""

    def requires(self) -> list[str]:
        """What the wheel will require, as far as that is known before it exists."""
