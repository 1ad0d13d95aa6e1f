"""Shared libraries: whose they are, and what they open behind the loader's back."""

import re
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchkiln.catalog.rows import Row, applying, load, matches
from torchkiln.model.target import numbers

# Official wheels and auditwheel put a hash in the name of a copy; some have been hashed twice.
_HASH_IN_NAME = re.compile(r"-[0-9a-f]{8}(?=[.-])")


@dataclass(frozen=True)
class Opened:
    required: list[list[str]]
    optional: list[str]
    aliases: dict[str, list[str]]
    leave: list[str]


@dataclass(frozen=True)
class Component:
    name: str
    names: list[str]
    symbol: str | None
    with_gpu_code: bool
    judged: bool


@dataclass(frozen=True)
class Feature:
    name: str
    files: tuple[str, ...]
    marks: tuple[str, ...]
    needs_cuda: bool
    breaks: bool
    without: str


def components() -> list[Component]:
    return [
        Component(
            row["name"],
            row["names"],
            row.get("symbol"),
            row.get("with-gpu-code", False),
            row.get("judged", False),
        )
        for row in load("libraries")["components"]
    ]


def component_of(name: str) -> Component | None:
    return next((each for each in components() if matches(name, each.names)), None)


def features(torch: str, cuda: str) -> list[Feature]:
    return [
        Feature(
            row["name"],
            tuple(row["files"]),
            tuple(row["marks"]),
            row.get("needs-cuda", False),
            row.get("breaks", False),
            row["without"],
        )
        for row in applying(load("libraries")["features"], torch, cuda)
    ]


def without_hash(name: str) -> str:
    return _HASH_IN_NAME.sub("", name)


def is_own(path: str) -> bool:
    """Whether a binary in a wheel is PyTorch's: a module, a program, or one of its libraries."""
    name = path.rpartition("/")[2]
    is_library = name.startswith("lib") or is_nvidia(name)
    return not is_library or is_program(path) or matches(name, load("libraries")["own"])


def is_program(path: str) -> bool:
    return matches(path, load("libraries")["programs"])


def is_driver(name: str) -> bool:
    return matches(name, load("libraries")["driver"])


def is_openmp(name: str) -> bool:
    return matches(name, load("libraries")["openmp"])


def is_lazy(name: str) -> bool:
    return matches(name, load("libraries")["lazy"])


def is_nvidia(name: str) -> bool:
    return any(matches(name, row["names"]) for row in load("libraries")["nvidia"])


def pip_folders(name: str, cuda: str) -> list[str]:
    """Where, below site-packages, NVIDIA's wheels may install this library."""
    rows = [row for row in load("libraries")["nvidia"] if matches(name, row["names"])]
    return [folder for row in rows for folder in _folders(row, cuda)]


def is_pip_folder(folder: str, cuda: str) -> bool:
    return any(folder in _folders(row, cuda) for row in load("libraries")["nvidia"])


def _folders(row: Row, cuda: str) -> list[str]:
    if row.get("toolkit") and numbers(cuda) >= (load("libraries")["shared-folder-from"],):
        return [f"nvidia/cu{numbers(cuda)[0]}/lib"]
    return list(row["folders"])


def installs(requirement: Requirement, name: str, cuda: str) -> bool:
    """Whether a requirement delivers one of NVIDIA's libraries for this CUDA version."""
    package, major = canonicalize_name(requirement.name), cuda.partition(".")[0]
    return any(
        package in (row["package"], f"{row['package']}-cu{major}")
        or (package == "cuda-toolkit" and bool({row.get("toolkit"), "all"} & requirement.extras))
        for row in load("libraries")["nvidia"]
        if matches(name, row["names"])
    )


def is_nvidia_package(name: str) -> bool:
    return matches(canonicalize_name(name), load("libraries")["nvidia-packages"])


def opened_by(name: str) -> list[Opened]:
    return [
        Opened(
            row.get("required", []),
            row.get("optional", []),
            row.get("aliases", {}),
            row.get("leave", []),
        )
        for row in load("libraries")["opened"]
        if matches(name, row["by"])
    ]
