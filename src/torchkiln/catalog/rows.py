"""Loading a data file, and the ranges by which its rows apply."""

import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Any

from packaging.specifiers import SpecifierSet

from torchkiln.model.target import CPU, USUAL_PLATFORM, minor

Row = dict[str, Any]
RECALLED = "recalled"


@cache
def load(name: str) -> Row:
    return tomllib.loads((files(__package__) / "data" / f"{name}.toml").read_text("utf-8"))


def sourced(name: str, table: str) -> list[Row]:
    """A table's rows, each with its `source`."""
    return [{"source": load(name)["sources"][table]} | row for row in load(name)[table]]


def cite(source: str) -> str:
    return str(load("sources")[source])


def applying(
    rows: Iterable[Row], torch: str, cuda: str, platform: str = USUAL_PLATFORM
) -> list[Row]:
    """The rows whose `torch` and `cuda` ranges and `platform` patterns, if any, hold these."""
    return [
        row
        for row in rows
        if _holds(row.get("torch"), minor(torch))
        and _holds(row.get("cuda"), cuda)
        and matches(platform, row.get("platform", "*").split())
    ]


def _holds(wanted: str | None, version: str) -> bool:
    if wanted is None:
        return True
    return wanted == version if CPU in (wanted, version) else version in SpecifierSet(wanted)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
