"""What a builder is to a plan. Nothing here or in a builder's `builder.py` touches the machine,
except the methods that say so: they import the builder's runner when they are called."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from torchkiln.model.arch import Arch
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts, Toolkit
from torchkiln.model.results import Finding
from torchkiln.model.target import Target
from torchkiln.model.workspace import BuildTree, Places, Workspace

if TYPE_CHECKING:
    from torchkiln.builders.runner import Runner
    from torchkiln.builders.wheelhouse import Supply
    from torchkiln.support.offline import Folder

# Whose CUDA libraries a wheel gets. On Arm, NVIDIA's for servers do not run on a Jetson.
CudaOrigin = Literal["this machine", "for servers", "unknown"]


class Builder(ABC):
    """The class decides whether it can serve a target. An instance is its part of one plan."""

    name: ClassVar[str]
    systems: ClassVar[tuple[str, ...]] = ("linux",)
    takes_image: ClassVar[bool] = False

    @classmethod
    def probe(cls) -> Finding | None:
        """Asks the machine, quickly. Gives the error if this builder cannot work now."""
        return None

    @classmethod
    def examine(cls, workspace: Workspace) -> Finding | None:
        """As `probe`, for `doctor`, which may take longer and use the network."""
        return cls.probe()

    @classmethod
    def implied_by(cls, config: Config, facts: Facts) -> str | None:
        """Why `auto` must take this builder, if a setting or the machine means it."""
        return None

    @classmethod
    def why_not(cls, config: Config, facts: Facts, target: Target) -> str | None:
        """Why `auto` cannot take it for the target."""
        if target.system not in cls.systems:
            return "it is for Linux"
        return (
            facts.ruled_out.get((cls.name, None))
            or facts.ruled_out.get((cls.name, target.cuda))
            or cls.obstacle(config, facts, target)
        )

    @classmethod
    @abstractmethod
    def obstacle(cls, config: Config, facts: Facts, target: Target) -> str | None:
        """Why it cannot serve the target, as far as that is known without trying."""

    @classmethod
    @abstractmethod
    def has_toolkit(cls, config: Config, facts: Facts, target: Target) -> bool:
        """Whether it has the target's CUDA, once it is the chosen builder."""

    @classmethod
    def lacks_compiler(cls, config: Config, facts: Facts, target: Target) -> bool:
        """Whether another CUDA version should be the default, for the compiler's sake."""
        return False

    @classmethod
    @abstractmethod
    def choose(
        cls, config: Config, facts: Facts, target: Target, archs: tuple[Arch, ...]
    ) -> "Setup":
        """Picks its tools for the target."""

    @property
    @abstractmethod
    def tools(self) -> dict[str, str]:
        """The versions of its tools, for the plan, the label and the provenance."""

    @property
    def extras(self) -> tuple[str, ...]:
        """What else it is given that changes a wheel's contents."""
        return ()

    @property
    def has_cusparselt_on_request(self) -> bool:
        return False

    @property
    def local_toolkit(self) -> Toolkit | None:
        """The toolkit of this machine that it compiles with."""
        return None

    @property
    def cuda_origin(self) -> CudaOrigin:
        return "this machine"

    @abstractmethod
    def checks(self, config: Config, facts: Facts, recipe: "Recipe") -> Iterator[Finding]:
        """Its part of preflight."""

    @abstractmethod
    def runner(self, recipe: "Recipe") -> "Runner":
        """Gets its image or toolchain, and is refused if that cannot be had."""

    @abstractmethod
    def supplies(self, recipe: "Recipe", folder: "Folder") -> Iterator["Supply"]:
        """What it takes from the network, for `fetch` and --offline."""


@dataclass(frozen=True)
class Setup:
    """What a builder brings to a recipe."""

    builder: Builder
    settings: dict[str, str]
    # What tells its build trees apart, and what its Python environments.
    tree_key: object
    environment_key: tuple[object, ...] = ()
    # Variables that only say where things are, and the folders of its programs.
    paths: dict[str, str] = field(default_factory=dict)
    programs: tuple[str, ...] = ()
    # Words to put before those of the settings, by variable.
    flags: dict[str, str] = field(default_factory=dict)
    # Where its commands see the folders, if not where they are.
    seen: Places | None = None


@dataclass(frozen=True)
class Recipe:
    """How a target is compiled."""

    builder: Builder
    target: Target
    arch: tuple[Arch, ...]
    workspace: Workspace
    build_requires: tuple[str, ...]
    environment: Path
    tree: BuildTree
    seen: Places
    # Arguments for the environment's Python; the output folder follows them.
    command: tuple[str, ...]
    # The variables that decide what is built, and those that only say where and how fast.
    settings: dict[str, str]
    runtime_env: dict[str, str]
    # CMake switches that must be on after configure, each with its feature's name.
    features: dict[str, str]

    @property
    def env(self) -> dict[str, str]:
        return self.settings | self.runtime_env
