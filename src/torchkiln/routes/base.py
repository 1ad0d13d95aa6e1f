"""A plan, and what a route is to it. Nothing here or in a route's `route.py` touches the machine,
except the methods that say so: they import the route's work when they are called."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from torchkiln.builders.base import CudaOrigin
from torchkiln.model.arch import Arch
from torchkiln.model.config import Config, TestConfig
from torchkiln.model.facts import Facts
from torchkiln.model.packing import Packing
from torchkiln.model.results import Finding
from torchkiln.model.target import Target

if TYPE_CHECKING:
    from torchkiln.routes.work import Supplies, Work
    from torchkiln.support.offline import Folder


class Drawbacks(NamedTuple):
    """Of one CUDA version as the default, the worst first."""

    is_slow: bool = False
    is_absent: bool = False
    lacks_compiler: bool = False
    lacks_code: bool = False


@dataclass(frozen=True)
class CudaContents:
    """What a wheel will have for GPUs, as far as a plan can know."""

    archs: tuple[Arch, ...]
    # Versions of cuDNN and NCCL, and how to get others.
    libraries: dict[str, str | None]
    other_libraries: str
    origin: CudaOrigin = "unknown"


@dataclass(frozen=True)
class Tooling:
    """What a route builds with, for the JSON and the provenance."""

    builder: str | None
    tools: dict[str, str]
    # Variables that decide what is built, and all of them.
    settings: dict[str, str]
    env: dict[str, str]
    build_requires: tuple[str, ...]


@dataclass(frozen=True)
class Fallback:
    """A builder's tools could not be had, and another builder may serve."""

    facts: Facts
    # To report if another does serve, and if none does.
    warning: Finding
    errors: tuple[Finding, ...]


class Route(ABC):
    """The class decides whether it can serve a target. An instance is its part of one plan."""

    name: ClassVar[str]
    needs_clone: ClassVar[bool]
    needs_builder: ClassVar[bool]
    # Whether a refusal from its work still exits 2. After a long compile it does not.
    may_refuse_late: ClassVar[bool]
    # Whether `auto` may take it.
    is_automatic: ClassVar[bool] = True
    # Whether it checks for itself that an archive or a folder holds a release.
    checks_release: ClassVar[bool] = False
    # The plan's reason, if no other route was passed over for it.
    default_reason: ClassVar[str] = "the first choice"
    # For the summary of a finished wheel.
    summary_note: ClassVar[str] = ""
    # The finding's id, if the route can have an obstacle and is asked for despite one.
    refusal_id: ClassVar[str]

    arch: tuple[Arch, ...]
    # Why each of its choices was made, by the choice's name.
    reasons: dict[str, str]

    @classmethod
    @abstractmethod
    def obstacle(cls, config: Config, facts: Facts, target: Target) -> str | None:
        """Why it cannot serve the target."""

    @classmethod
    def offer(cls, config: Config, facts: Facts, target: Target) -> Finding | None:
        """What it says to one who gets another route without having asked for that."""
        return None

    @classmethod
    def drawbacks(cls, config: Config, facts: Facts, target: Target) -> Drawbacks:
        return Drawbacks()

    @classmethod
    @abstractmethod
    def choose(cls, config: Config, facts: Facts, target: Target) -> Self: ...

    @property
    @abstractmethod
    def contents(self) -> object:
        """What of its own makes wheels differ. It goes into the default label."""

    @property
    def tooling(self) -> Tooling:
        return Tooling(None, {}, {}, {}, ())

    @property
    def choices(self) -> dict[str, str]:
        """For people to read, by the names that `reasons` has."""
        return {}

    @property
    def trees(self) -> tuple[Path, ...]:
        """The build trees that it works in."""
        return ()

    @abstractmethod
    def cuda_contents(self, config: Config, plan: "Plan") -> CudaContents: ...

    @abstractmethod
    def checks(self, config: Config, plan: "Plan", will_build: bool) -> Iterator[Finding]:
        """Its part of preflight."""

    def try_patches(self, plan: "Plan") -> tuple[Finding, ...]:
        """Applies the patches, if what they go onto is at hand."""
        return ()

    def get_tools(self, plan: "Plan") -> Fallback | None:
        """Gets what could turn out to be gone, while the plan can still change."""
        return None

    @abstractmethod
    def start(self, plan: "Plan", will_smoke: bool) -> "Work": ...

    @abstractmethod
    def supplies(self, plan: "Plan", folder: "Folder") -> "Supplies":
        """What it takes from the network, for `fetch` and --offline."""


@dataclass(frozen=True)
class Plan:
    """Everything that is decided for one target. Later steps read it and decide nothing."""

    target: Target
    route: Route
    # The version that the tree is taken for, and the one that the wheel gets.
    base_version: str
    version: str
    build_tag: str | None
    packing: Packing
    tests: TestConfig
    facts: Facts
    reasons: dict[str, str]

    @property
    def arch(self) -> tuple[Arch, ...]:
        return self.route.arch
