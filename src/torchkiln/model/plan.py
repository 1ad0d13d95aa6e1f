"""Everything that is decided for one target. Stages read it and decide nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torchkiln.model.arch import Arch
from torchkiln.model.config import CudaLibs, DockerConfig
from torchkiln.model.facts import Compiler, Toolkit
from torchkiln.model.target import Target
from torchkiln.model.workspace import BuildTree, Places


@dataclass(frozen=True)
class Container:
    # Base images, best first.
    bases: tuple[str, ...]
    settings: DockerConfig
    proxy_env: dict[str, str]


@dataclass(frozen=True)
class Recipe:
    """How a target is compiled."""

    # None for the host builder, which has a compiler and a toolkit instead.
    container: Container | None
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

    @property
    def builder(self) -> str:
        return "docker" if self.container else "host"

    @property
    def env(self) -> dict[str, str]:
        return self.settings | self.surroundings

    @property
    def toolchain(self) -> dict[str, str]:
        tools = {"base": self.container.bases[0]} if self.container and self.container.bases else {}
        if self.compiler:
            tools["gcc" if self.compiler.is_gcc else "clang"] = self.compiler.version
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
