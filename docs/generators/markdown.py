"""The pieces of a generated page."""

import re
import textwrap
from collections.abc import Iterable, Sequence

NOTICE = "<!-- Written by docs/generate.py from src/torchkiln/. Edit that. -->"


def document(parts: Iterable[str]) -> str:
    return "\n\n".join([NOTICE, *parts]) + "\n"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def codes(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def paragraph(text: str) -> str:
    # Outside backticks, a name in angle brackets would vanish as an HTML tag.
    text = re.sub(r"(`[^`]*`)|<(?=\w)", lambda found: found[1] or r"\<", text)
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)
