"""Writes findings.md and findings/ from the catalog. Run it as `python docs/generate.py`."""

import re
import textwrap
from itertools import groupby
from pathlib import Path

from torchkiln.catalog.findings import Entry, entries
from torchkiln.catalog.signatures import signatures

DOCS = Path(__file__).parent
NOTICE = "<!-- Written by docs/generate.py from src/torchkiln/catalog/data/. Edit that. -->"
INTRODUCTION = """\
# Findings

Each finding has an id, a severity, a message, evidence and a fix. Only an `error` stops a task.
An id may be retired, and is never reused."""


def pages() -> dict[Path, str]:
    made = {DOCS / "findings" / f"{entry.id}.md": _page(entry) for entry in entries()}
    return made | {DOCS / "findings.md": _index()}


def _index() -> str:
    parts = [INTRODUCTION]
    for area, group in groupby(entries(), lambda entry: entry.area):
        rows = [f"| [`{each.id}`](findings/{each.id}.md) | {_summary(each)} |" for each in group]
        parts += [f"## {area.capitalize()}", "\n".join(["| Id | Means |", "| --- | --- |", *rows])]
    return _document(parts)


def _summary(entry: Entry) -> str:
    first_sentence = re.split(r"\.(?:\s+|$)", entry.means)[0]
    return " ".join(first_sentence.split()).replace("|", r"\|")


def _page(entry: Entry) -> str:
    parts = [f"# `{entry.id}`", _wrapped(entry.means), "## What to do", _wrapped(entry.fix)]
    known = [each for each in signatures() if each.id == entry.id]
    parts += ["## In a log"] * bool(known)
    for signature in known:
        advice = f"{signature.cause} {signature.fix or ''}".replace("{}", "NAME")
        parts += ["\n".join(["```text", *signature.examples, "```"]), _wrapped(advice)]
    return _document([*parts, f"[All findings](../findings.md#{entry.area})"])


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def _document(parts: list[str]) -> str:
    return "\n\n".join([NOTICE, *parts]) + "\n"


if __name__ == "__main__":
    (DOCS / "findings").mkdir(exist_ok=True)
    for old in (DOCS / "findings").glob("*.md"):
        old.unlink()
    for path, text in pages().items():
        path.write_text(text, "utf-8")
