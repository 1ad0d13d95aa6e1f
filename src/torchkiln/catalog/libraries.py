"""Shared libraries: whose they are, and what they open behind the loader's back."""

from dataclasses import dataclass

from packaging.utils import canonicalize_name

from torchkiln.catalog.rows import Row, load, matches
from torchkiln.model.target import numbers


@dataclass(frozen=True)
class Opened:
    required: list[list[str]]
    optional: list[str]
    aliases: dict[str, list[str]]
    leave: list[str]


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
