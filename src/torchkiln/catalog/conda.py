"""What the conda builder takes from conda-forge."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from torchkiln.catalog.rows import Row, applying, load
from torchkiln.model.target import numbers
from torchkiln.model.values import is_on

# In a toolchain's prefix: a second one, with only the libstdc++ of the compiler's own age.
PERIOD_PREFIX = "period"


@dataclass(frozen=True)
class Platform:
    subdir: str
    triplet: str
    cuda: str


@dataclass(frozen=True)
class Packages:
    specs: tuple[str, ...]
    settings: dict[str, str]
    paths: dict[str, str]


def _toolchain() -> Row:
    return dict(load("conda")["toolchain"])


def platform(name: str) -> Platform | None:
    row = load("conda")["platforms"].get(name)
    return Platform(**row) if row else None


def has_cuda(cuda: str) -> bool:
    return numbers(cuda) >= numbers(_toolchain()["cuda-from"])


def oldest_gcc() -> int:
    return int(_toolchain()["oldest-gcc"])


def gcc(torch: str, cuda: str) -> int:
    return int(applying(_toolchain()["gcc"], torch, cuda)[0]["major"])


def glibc(torch: str, cuda: str) -> str:
    return str(applying(_toolchain()["glibc"], torch, cuda)[0]["version"])


def oldest_glibc() -> str:
    return str(_toolchain()["oldest-glibc"])


def hidden_prefixes() -> list[str]:
    return list(_toolchain()["hidden-prefixes"])


def hidden_folders(cpu: str) -> list[str]:
    folders = [folder.format(cpu=cpu) for folder in _toolchain()["hidden-folders"]]
    return [str(PurePosixPath(top, folder)) for top in hidden_prefixes() for folder in folders]


def packages(
    torch: str, cuda: str, source: str | None, is_static: bool, settings: Mapping[str, str]
) -> Packages:
    rows = [
        row
        for row in applying(load("conda")["packages"], torch, cuda)
        if row.get("source", source) == source
        and row.get("static", is_static) == is_static
        and all(is_on(settings.get(switch, "1")) for switch in row.get("unless", ()))
        and row.get("with", {}).items() <= settings.items()
    ]
    return Packages(
        tuple(spec.format(cuda=cuda) for row in rows for spec in row["specs"]),
        {name: text for row in rows for name, text in row.get("settings", {}).items()},
        {name: text for row in rows for name, text in row.get("paths", {}).items()},
    )
