"""Submodules that have died, moved or been rewritten since a tree named them."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from torchkiln.catalog.rows import applying, load
from torchkiln.model.target import CPU


@dataclass(frozen=True)
class Loss:
    why: str
    is_dead: bool
    is_optional: bool
    moved: str | None
    instead: str | None


def loss(torch: str, path: str, url: str, commit: str) -> Loss | None:
    for row in applying(load("submodules")["lost"], torch, CPU):
        if (
            fnmatchcase(path, row.get("path", "*"))
            and fnmatchcase(url.lower(), row.get("url", "*").lower())
            and commit.startswith(row.get("commit", ""))
        ):
            is_dead, is_optional = row.get("dead", False), row.get("optional", False)
            return Loss(row["why"], is_dead, is_optional, row.get("moved"), row.get("instead"))
    return None


@dataclass(frozen=True)
class Clone:
    path: str
    url: str
    pins: list[str]


def clones() -> list[Clone]:
    return [Clone(row["path"], row["url"], row["pins"]) for row in load("submodules")["clones"]]


def served_url(url: str) -> str:
    for old, new in load("submodules")["schemes"].items():
        if url.startswith(old):
            return f"{new}{url.removeprefix(old)}"
    return url


def marker(torch: str) -> str:
    return str(applying(load("submodules")["markers"], torch, CPU)[0]["name"])
