"""What each finding id means, and what to do about it. One data file holds one area."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from torchkiln.catalog.rows import load


@dataclass(frozen=True)
class Entry:
    id: str
    area: str
    means: str
    fix: str


@cache
def entries() -> tuple[Entry, ...]:
    names = [file.name for file in (files(__package__) / "data" / "findings").iterdir()]
    areas = sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))
    return tuple(
        Entry(id, area, **texts) for area in areas for id, texts in load(f"findings/{area}").items()
    )


def entry(id: str) -> Entry:
    return {each.id: each for each in entries()}[id]
