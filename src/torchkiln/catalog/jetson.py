"""What each JetPack brings to a Jetson board."""

from dataclasses import dataclass

from torchkiln.catalog.rows import load
from torchkiln.model.arch import Arch, parse_list
from torchkiln.model.target import numbers


@dataclass(frozen=True)
class JetPack:
    name: str
    l4t: str
    python: str
    cuda: str
    arch: tuple[Arch, ...]


def jetpacks() -> list[JetPack]:
    """Oldest first."""
    return [
        JetPack(row["name"], row["l4t"], row["python"], row["cuda"], parse_list(row["arch"]))
        for row in load("jetson")["jetpacks"]
    ]


def jetpack(l4t: str | None) -> JetPack | None:
    """None for a machine that is no Jetson."""
    if not l4t:
        return None
    known = jetpacks()
    return [known[0], *(each for each in known if numbers(each.l4t) <= numbers(l4t))][-1]


def variables() -> dict[str, str]:
    return dict(load("jetson")["variables"])


def least_memory() -> int:
    return int(load("jetson")["least-memory"] * 2**30)


def has_own_libraries(cuda: str) -> bool:
    """Whether only JetPack's cuBLAS and cuDNN hold code for a Jetson's GPU."""
    return numbers(cuda) < numbers(load("jetson")["unified-from"])
