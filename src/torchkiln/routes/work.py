"""What a route does for a plan, up to the repack."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from torchkiln.builders.wheelhouse import Supply
from torchkiln.model.results import Compile
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.repack.closure import Search


@dataclass(frozen=True)
class RepackInput:
    wheel: TorchWheel
    search: Search
    provenance: dict[str, Any]
    commit: str | None = None
    # New contents for some files, or None for those to be deleted.
    overlay: dict[str, bytes | None] = field(default_factory=dict)
    # The versions of NVIDIA's libraries that were linked, by the name of their wheel.
    linked: dict[str, str] = field(default_factory=dict)
    # Those of what was linked statically, by their path under `licenses/`.
    licences: dict[str, bytes] = field(default_factory=dict)


class Work(Protocol):
    @property
    def cost(self) -> Compile | None:
        """What its compile has taken in this run, even one that failed."""

    def prepare(self) -> str:
        """Does all that can refuse the target. Gives a fingerprint of what `run` will give."""

    def run(self) -> RepackInput:
        """Does the long work, unless it was done before."""

    def library_folders(self) -> list[Path]:
        """Where smoke finds the libraries that the wheel leaves to the system."""


class Supplies(Protocol):
    def get_source(self) -> None:
        """Call this first. Offline, it is refused if the folder lacks any of it."""

    def __iter__(self) -> Iterator[Supply]:
        """All else that the route downloads."""

    def declared(self) -> list[str]:
        """The requirements that the source gives the wheel."""

    def model_wheel(self, empty: Path) -> Path:
        """A wheel with the requirements of the future one. `empty` has only those declared."""

    def linked(self) -> dict[str, str]:
        """What `RepackInput` will have under that name."""
