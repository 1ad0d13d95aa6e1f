"""CUDA toolkits, and what the official wheels make of each."""

from dataclasses import dataclass

from torchkiln.catalog.rows import applying, load
from torchkiln.model.arch import Arch, parse_list
from torchkiln.model.target import CPU


@dataclass(frozen=True)
class ToolkitLimits:
    version: str
    oldest: Arch
    newest: Arch
    max_gcc: int
    driver: str

    def covers(self, arch: Arch) -> bool:
        return self.oldest.capability <= arch.capability <= self.newest.capability


@dataclass(frozen=True)
class NvidiaWheels:
    requires: tuple[str, ...]
    gigabytes: float


def toolkits() -> dict[str, ToolkitLimits]:
    """Oldest first."""
    return {
        row["version"]: ToolkitLimits(
            row["version"],
            Arch.parse(row["arch"][0]),
            Arch.parse(row["arch"][1]),
            row["max-gcc"],
            row["driver"],
        )
        for row in load("cuda")["toolkits"]
    }


def official_arch(torch: str, cuda: str) -> tuple[Arch, ...]:
    if cuda == CPU:
        return ()
    return parse_list(applying(load("cuda")["official-arch"], torch, cuda)[0]["arch"])


def nvidia_wheels(torch: str, cuda: str) -> NvidiaWheels | None:
    rows = applying(load("cuda")["nvidia-wheels"], torch, cuda)
    return NvidiaWheels(tuple(rows[0]["requires"]), rows[0]["gigabytes"]) if rows else None
