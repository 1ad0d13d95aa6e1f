"""What a patch does to a file's lines: their numbers, and the conditions that they stand under."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from torchkiln.routes.splice.declarations import outline

# What may span lines, so that a directive cannot be put inside it.
_LONG_TOKEN = re.compile(
    r'//(?:\\\n|[^\n])*|/\*.*?\*/|\bR"([^(\s]*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"'
    r"|'(?:\\.|[^'\\\n])'|\\\n",
    re.DOTALL,
)
_NAME = re.compile(r"[A-Za-z_]\w*")
_CONDITIONAL = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|else|endif)\b(.*)", re.DOTALL)


def _kept(before: list[str], after: list[str]) -> dict[int, int]:
    """The old index of each line that is still there, by its new index."""
    blocks = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    return {new + step: old + step for old, new, size in blocks for step in range(size)}


def _statements(text: str) -> Iterator[tuple[range, str]]:
    """Groups of lines that belong together: their indexes, and their text."""
    lines, continued = text.split("\n"), set[int]()
    index = position = 0
    for token in _LONG_TOKEN.finditer(text):
        if breaks := token[0].count("\n"):
            index += text.count("\n", position, token.start())
            position = token.start()
            continued.update(range(index + 1, index + breaks + 1))
    starts = [number for number in range(len(lines)) if number not in continued]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        yield range(start, end), "\n".join(lines[start:end])


def with_old_numbers(before: str, after: str) -> str:
    """The patched text, in which each line that it had before keeps its number.

    PyTorch's checks hold `__LINE__`, so one more line would change every function below it.
    """
    kept = _kept(before.split("\n"), after.split("\n"))
    lines: list[str] = []
    counted, is_shifted, may_have_skipped = 0, False, False
    for indexes, text in _statements(after):
        wanted = kept.get(indexes.start, indexes.start)
        # A directive in a branch that is not taken has no effect, so it is given again.
        if wanted != counted or (is_shifted and may_have_skipped):
            lines.append(f"#line {wanted + 1}")
            is_shifted = True
        lines.append(text)
        counted, may_have_skipped = wanted + len(indexes), bool(_CONDITIONAL.match(text))
    return "\n".join(lines)


def macros_around_changes(before: str, after: str) -> set[str]:
    """The names in each `#if` that a changed line stands under, or is."""
    kept = _kept(before.split("\n"), after.split("\n"))
    return _macros(before, set(kept.values())) | _macros(after, set(kept))


def macros_around_bodies(text: str) -> set[str]:
    """The names in each `#if` that a whole function or class stands under."""
    return _macros_around((each, each == "{") for each in outline(text))


def macros_behind(macro: str, text: str) -> set[str]:
    """The names that decide whether the text defines a macro, and as what."""
    definition = re.compile(rf"\s*#\s*(?:define|undef)\s+{macro}\b(.*)", re.DOTALL)
    matches = [(each, definition.match(each)) for _, each in _statements(text)]
    values = " ".join(found[1] for _, found in matches if found)
    return {*_NAME.findall(values), *_macros_around((each, bool(found)) for each, found in matches)}


def _macros(text: str, kept: set[int]) -> set[str]:
    return _macros_around((each, not kept.issuperset(at)) for at, each in _statements(text))


def _macros_around(statements: Iterable[tuple[str, bool]]) -> set[str]:
    """Each comes with whether it counts."""
    found, open_conditions = set[str](), list[set[str]]()
    for statement, counts in statements:
        directive = _CONDITIONAL.match(statement)
        if directive and directive[1].startswith("if"):
            open_conditions.append(set())
        if directive and open_conditions and directive[1] != "endif":
            open_conditions[-1].update(_NAME.findall(directive[2]))
        if counts:
            found.update(*open_conditions)
        if directive and open_conditions and directive[1] == "endif":
            open_conditions.pop()
    return found
