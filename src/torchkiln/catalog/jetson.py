"""What each JetPack brings to a Jetson board."""

from dataclasses import dataclass

from torchkiln.catalog.rows import load
from torchkiln.model.arch import Arch, parse_list
from torchkiln.model.target import numbers


@dataclass(frozen=True)
class JetPack:
    name: str
    python: str
    cuda: str
    arch: tuple[Arch, ...]


def jetpack(l4t: str | None) -> JetPack | None:
    """None for a machine that is no Jetson."""
    if not l4t:
        return None
    rows = load("jetson")["jetpacks"]
    row = [rows[0], *(row for row in rows if numbers(row["l4t"]) <= numbers(l4t))][-1]
    return JetPack(row["name"], row["python"], row["cuda"], parse_list(row["arch"]))


def variables() -> dict[str, str]:
    return dict(load("jetson")["variables"])


def has_own_libraries(cuda: str) -> bool:
    """Whether only JetPack's cuBLAS and cuDNN hold code for a Jetson's GPU."""
    return numbers(cuda) < numbers(load("jetson")["unified-from"])
