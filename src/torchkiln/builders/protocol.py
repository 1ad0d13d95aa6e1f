"""What a compile and a repack ask of the place where commands run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from torchkiln.support.process import Outcome


class Builder(Protocol):
    def prepare(self) -> None:
        """Makes the toolchain and the build's Python ready, and checks them against the plan."""

    def run_python(self, args: Sequence[str], on_line: Callable[[str], None]) -> Outcome:
        """Runs the build's Python in the tree, with the plan's variables and no others."""

    def end_leftovers(self) -> int:
        """Ends what a killed run left working in the tree, and counts it."""

    def library_folders(self) -> list[Path]:
        """Where the libraries that the build linked to can be read, best first."""
