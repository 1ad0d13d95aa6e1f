"""What resolving a config finds out. The plan is a function of these values alone."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import SpecifierSet

from torchkiln.model.arch import Arch
from torchkiln.model.patch import Patch as Patch
from torchkiln.model.results import Finding
from torchkiln.model.target import Target
from torchkiln.model.workspace import Workspace


@dataclass(frozen=True)
class Limit:
    """What a tree accepts of one tool."""

    tool: str
    # A version specifier; for the tool "arch", a regular expression.
    range: str
    source: str
    # One that is not certain warns, and never refuses.
    is_certain: bool = True
    why: str = ""

    def allows(self, value: str) -> bool:
        if self.tool == "arch":
            return bool(re.search(self.range, value))
        return SpecifierSet(self.range).contains(value)


@dataclass(frozen=True)
class Tree:
    """What a source tree says of itself."""

    version: str
    has_setup_command: bool
    can_use_mkl: bool
    build_requires: tuple[str, ...] = ()
    limits: tuple[Limit, ...] = ()
    # Whether it knows NO_CUDA=1 and its like, and whether USE_CUDA=0 may not do without.
    reads_no_prefix: bool = False
    needs_no_prefix: bool = False
    # Whether a shell script runs CMake, with a fixed list of options.
    has_build_script: bool = False
    # The USE_* and BUILD_* names in its build files; None if it has not been cloned.
    switches: frozenset[str] | None = None


@dataclass(frozen=True)
class Source:
    url: str
    ref: str
    commit: str
    tree: Tree
    # The version that a release tag on this commit names.
    release: str | None
    # Whether the commit is known to be the one that PyTorch released under that version.
    official: bool
    # None until the source has been cloned: a release in the catalog is planned without.
    mirror: Path | None
    # An archive or a folder has no tags. Its `release` is then a claim, for the route to check.
    is_taken_for_release: bool = False


@dataclass(frozen=True)
class Substitute:
    """A replaced submodule. Without a `tree`, the superproject's pin is fetched from `url`."""

    path: str
    url: str
    mirror: Path
    tree: str | None


@dataclass(frozen=True)
class Compiler:
    cc: str
    cxx: str
    version: str
    is_gcc: bool


@dataclass(frozen=True)
class Toolkit:
    home: Path
    version: str
    # nvcc's targets, such as sm_70; empty when it is too old to list them.
    codes: tuple[str, ...]
    max_gcc: int | None
    has_cudnn: bool
    cudnn_version: str | None = None
    # A version specifier for the MSVC toolsets that it accepts.
    msvc: str | None = None


@dataclass(frozen=True)
class Toolset:
    """One version of MSVC, in the Visual Studio of major version `studio` at `home`."""

    version: str
    studio: int
    home: Path

    @property
    def compiler(self) -> Path:
        return self.home / "VC/Tools/MSVC" / self.version / "bin/Hostx64/x64/cl.exe"


@dataclass(frozen=True)
class Machine:
    platform: str
    glibc: str
    cores: int
    memory: int
    gpus: tuple[Arch, ...] = ()
    # The default compiler comes first.
    compilers: tuple[Compiler, ...] = ()
    toolkits: tuple[Toolkit, ...] = ()
    tool_folders: tuple[str, ...] = ()
    # Proxy and certificate settings, for what PyTorch's build downloads by itself.
    network_env: dict[str, str] = field(default_factory=dict)
    driver: str | None = None
    # A Jetson's system release.
    l4t: str | None = None
    # The CPU of each library that the config or a toolkit leads to, where it is not this machine's.
    foreign_libraries: dict[Path, str] = field(default_factory=dict)
    # On disk: compressed memory does not count.
    swap: int = 0
    macos: str | None = None
    toolsets: tuple[Toolset, ...] = ()
    # On Windows, NVTX has an installer of its own.
    nvtx: Path | None = None


@dataclass(frozen=True)
class Disk:
    """The workspace's."""

    free: int
    # The build trees that are there already.
    trees: frozenset[Path]


@dataclass(frozen=True)
class BaseWheel:
    path: Path
    version: str
    target: Target
    # A hash of its RECORD.
    identity: str

    @property
    def release(self) -> str:
        return self.version.partition("+")[0]


@dataclass(frozen=True)
class Pin:
    """Where an unfinished build records its commit."""

    file: Path
    # It exists once a build of these targets, with these settings, has been started.
    marker: Path
    was_started: bool


@dataclass(frozen=True)
class Facts:
    source: Source
    patches: tuple[Patch, ...]
    substitutes: tuple[Substitute, ...]
    base_wheel: BaseWheel | None
    machine: Machine
    workspace: Workspace
    # None for a plan of another platform.
    disk: Disk | None = None
    # None where nothing will be built, as in `doctor`.
    pin: Pin | None = None
    # The builders that were probed and cannot work now, each with the error that says why.
    builders_down: dict[str, Finding] = field(default_factory=dict)
    # Why `auto` must skip a builder: for one CUDA version, or with None for all.
    ruled_out: dict[tuple[str, str | None], str] = field(default_factory=dict)
    # A name under which several commits take turns in one build tree, as in `bisect`.
    shared_tree: str | None = None

    def is_foreign(self, target: Target) -> bool:
        """Whether another machine, of which nothing is known, would have to compile it."""
        return target.platform != self.machine.platform
