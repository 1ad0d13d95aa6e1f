"""Everything that is decided for one target. Stages read it and decide nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from torchkiln.model.arch import Arch
from torchkiln.model.config import CudaLibs, DockerConfig
from torchkiln.model.facts import Compiler, Toolkit, Toolset
from torchkiln.model.target import Target
from torchkiln.model.workspace import BuildTree, Places

BuilderName = Literal["docker", "conda", "host"]
# In the order that `auto` tries them.
BUILDERS: tuple[BuilderName, ...] = get_args(BuilderName)
CudaSource = Literal["conda-forge", "archives", "installer", "local"]


@dataclass(frozen=True)
class Conda:
    """A private toolchain. Its Python lies elsewhere, so that all Pythons share it."""

    prefix: Path
    specs: tuple[str, ...]
    triplet: str
    gcc: int
    glibc: str
    cuda_source: CudaSource | None
    # Variables that lead the build to its packages.
    paths: dict[str, str]
    cuda_home: Path | None = None
    # Where cuDNN goes, if it is downloaded from NVIDIA.
    cudnn_home: Path | None = None

    @property
    def library_folders(self) -> list[Path]:
        homes = filter(None, [self.cudnn_home, self.cuda_home])
        return [*(home / "lib64" for home in homes), self.prefix / "lib"]


@dataclass(frozen=True)
class Container:
    # Base images, best first.
    bases: tuple[str, ...]
    settings: DockerConfig
    proxy_env: dict[str, str]


@dataclass(frozen=True)
class Recipe:
    """How a target is compiled."""

    builder: BuilderName
    reason: str
    # Each builder has its own: a container, a private toolchain, or this machine's tools.
    container: Container | None
    conda: Conda | None
    compiler: Compiler | None
    toolkit: Toolkit | None
    build_requires: tuple[str, ...]
    environment: Path
    tree: BuildTree
    seen: Places
    # Arguments for the environment's Python; the output folder follows them.
    command: tuple[str, ...]
    # The variables that decide what is built, and those that only say where and how fast.
    settings: dict[str, str]
    surroundings: dict[str, str]
    # CMake switches that must be on after configure, each with its feature's name.
    features: dict[str, str]
    # On Windows, in the compiler's place.
    toolset: Toolset | None = None

    @property
    def env(self) -> dict[str, str]:
        return self.settings | self.surroundings

    @property
    def toolchain(self) -> dict[str, str]:
        tools = {"base": self.container.bases[0]} if self.container and self.container.bases else {}
        if self.conda:
            tools |= {"gcc": str(self.conda.gcc), "glibc": self.conda.glibc}
            tools |= {"cuda": f"from {self.conda.cuda_source}"} if self.conda.cuda_source else {}
        if self.compiler:
            tools["gcc" if self.compiler.is_gcc else "clang"] = self.compiler.version
        if self.toolset:
            tools["msvc"] = self.toolset.version
        if self.toolkit:
            tools["nvcc"] = self.toolkit.version
        return tools


@dataclass(frozen=True)
class Packing:
    """What a repack leaves out, and what it holds the wheel to."""

    cuda_libs: CudaLibs = "bundle"
    exclude: tuple[str, ...] = ()
    glibc: str | None = None


@dataclass(frozen=True)
class Plan:
    target: Target
    arch: tuple[Arch, ...]
    version: str
    build_tag: str | None
    packing: Packing
    # None on the graft route.
    recipe: Recipe | None
    reasons: dict[str, str]

    @property
    def route(self) -> Literal["compile", "graft"]:
        return "compile" if self.recipe else "graft"
