"""Kinds of failure, and the grammar of a build log. The data files say what each field means."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from torchkiln.catalog.rows import load

Role = Literal["restart", "passed", "probing", "noise", "step", "stop", "fatal", "echo", "error"]


@dataclass(frozen=True)
class Signature:
    id: str
    patterns: list[str]
    cause: str
    examples: list[str]
    fix: str | None = None
    alone: bool = False
    warns: bool = False


@dataclass(frozen=True)
class Layout:
    leads: str
    ends: str
    remark: str
    source: str
    frame: str
    places: list[str]


@cache
def signatures() -> tuple[Signature, ...]:
    return tuple(Signature(**row) for row in load("signatures")["signatures"])


def roles() -> dict[Role, list[str]]:
    return dict(load("logs")["roles"])


def prefixes() -> list[str]:
    return list(load("logs")["prefixes"])


def layout() -> Layout:
    return Layout(**load("logs")["layout"])


def is_plain(finding_id: str) -> bool:
    return finding_id in load("logs")["plain"]


def quotes_a_tool(finding_id: str) -> bool:
    return finding_id in load("logs")["quoting"]
