"""What a task prints at its end: one JSON object, or a few short tables."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torchkiln import api
from torchkiln.model.facts import Facts
from torchkiln.support.secrets import mask

if TYPE_CHECKING:
    from torchkiln.extend.plan import PackagePlan

Row = tuple[str, str]
Rows = Iterator[Row]
Tables = Iterator[Iterable[Row]]


def as_json(result: api.Result, lists: Sequence[str]) -> str:
    """The keys in `lists` are there even if the result lacks them."""
    body = _attributes(result)
    body |= {key: [] for key in lists if key not in body}
    return json.dumps(
        body, indent=2, default=lambda v: _attributes(v) if is_dataclass(v) else str(v)
    )


def _attributes(value: object) -> dict[str, object]:
    assert is_dataclass(value)
    return {
        field.name: getattr(value, field.name)
        for field in fields(value)
        if field.name != "details"
        if not (field.metadata.get("omit_if_none") and getattr(value, field.name) is None)
    }


def as_text(blocks: Tables) -> str:
    tables = [rows for rows in map(list, blocks) if rows]
    width = max((len(name) for rows in tables for name, _ in rows), default=0)
    return "\n".join(
        "".join(f"\n{name:<{width}}  {text}" for name, text in rows) for rows in tables
    )


def short_path(path: Path | str) -> str:
    """From the current folder, if it lies in that and could not be taken for a flag."""
    relative = os.fspath(path).removeprefix(f"{Path.cwd()}{os.sep}")
    return os.fspath(path) if relative.startswith("-") else relative


def source_rows(facts: Facts, is_patched: bool = True) -> Rows:
    source = facts.source
    yield "source", f"{mask(source.url)} at {source.ref} ({source.commit[:12]})"
    names = [patch.name for patch in facts.patches] or ["none"]
    yield from listed("patches", names if is_patched else [])


def package_rows(plan: "PackagePlan") -> Rows:
    source = plan.origin.facts.source
    builder = plan.tools.recipe.builder.name if plan.tools else None
    yield "source", f"{mask(source.url)} at {source.ref}: {plan.origin.reason}"
    yield from listed("patches", [patch.name for patch in plan.origin.facts.patches])
    yield "route", f"{', '.join(filter(None, [plan.route, builder]))}: {plan.reason}"


def listed(name: str, lines: Sequence[str]) -> Rows:
    return ((name if number == 0 else "", line) for number, line in enumerate(lines))


def skipped(checks: Sequence[api.Check]) -> list[str]:
    """A line for each reason."""
    by_reason: dict[str, list[str]] = {}
    for check in checks:
        if check.status == "skipped":
            by_reason.setdefault(check.reason, []).append(check.id)
    return [f"{', '.join(ids)}: {why}" for why, ids in by_reason.items()]
