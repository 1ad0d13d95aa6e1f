"""The variables that PyTorch's build reads, and those that it is wrongly believed to."""

from dataclasses import dataclass

from torchkiln.catalog.rows import load


@dataclass(frozen=True)
class Broken:
    off: list[str]
    folder: str
    why: str


def known() -> frozenset[str]:
    rows = load("switches")["known"].items()
    return frozenset(prefix + stem for prefix, stems in rows for stem in stems.split())


def misused() -> dict[str, tuple[str, str]]:
    """Each with what it does, and what to do instead."""
    data = load("switches")
    idle = {name: ("has no effect on this build", fix) for name, fix in data["ineffective"].items()}
    return idle | {name: (row["does"], row["fix"]) for name, row in data["misleading"].items()}


def features() -> dict[str, str]:
    return dict(load("switches")["features"])


def broken(release: str | None) -> list[Broken]:
    rows = [row for row in load("switches")["broken"] if release in row["releases"]]
    return [Broken(row["off"], row["folder"], row["why"]) for row in rows]
