"""What a task has to show. It is filled in along the way, so a failed task shows it too."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan
from torchkiln.model.results import Artifact, Check, Compile


@dataclass(frozen=True)
class Cell:
    """One target of the matrix, with its own settings and what was found for them."""

    config: Config
    facts: Facts
    plan: Plan


@dataclass
class Result:
    facts: Facts | None = None
    cells: list[Cell] = field(default_factory=list)
    compiles: list[Compile] = field(default_factory=list)
    # Of each target that was tried: the seconds it took, and the id of what stopped it.
    attempts: dict[str, tuple[float, str | None]] = field(default_factory=dict)
    artifacts: list[Artifact] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    # What follows `pip install` for each wheel.
    install: dict[Path, list[str]] = field(default_factory=dict)
    # What a stage task made, by name.
    outputs: dict[str, str] = field(default_factory=dict)
    # A task's own JSON keys, and its summary for people: tables of names and texts.
    details: dict[str, Any] = field(default_factory=dict)
    tables: list[list[tuple[str, str]]] = field(default_factory=list)

    @property
    def plans(self) -> list[Plan]:
        return [cell.plan for cell in self.cells]

    def add_wheel(self, wheel: Artifact, numpy: str) -> None:
        self.artifacts.append(wheel)
        self.install[wheel.path] = [str(wheel.path), *([] if numpy == "numpy" else [numpy])]
