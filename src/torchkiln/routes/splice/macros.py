"""Code that our flags leave out cannot be compared, and the official build may have it."""

import re
from collections.abc import Iterable, Mapping

from torchkiln.catalog import splice
from torchkiln.routes.splice import lines
from torchkiln.routes.splice.affected import Unit
from torchkiln.routes.splice.refusals import unsafe
from torchkiln.routes.splice.trees import Trees, is_build_file

_NOT_KNOWN = "and it is not known whether the official build had that"


def require_known(
    trees: Trees, texts: Mapping[str, str], units: Iterable[Unit], flags: Iterable[str]
) -> None:
    known = splice.never_defined() | {re.split("=", flag[2:])[0] for flag in flags}
    unknown = _settable(trees) - known
    for change in trees.changes:
        macros = lines.macros_around_changes(change.before, change.after)
        if found := _with_origins(macros, known, texts) & unknown:
            raise unsafe(
                f"the change to {change.path} depends on the macro {min(found)}, {_NOT_KNOWN}"
            )
    # Within a function, a wrong macro shows in the object code. A whole function that we lack
    # does not, and may have inlined what the patches change.
    for path in sorted({unit.path for unit in units}):
        macros = lines.macros_around_bodies(texts[path])
        if found := _with_origins(macros, known, texts) & unknown:
            raise unsafe(f"{path} has definitions under the macro {min(found)}, {_NOT_KNOWN}")


def _settable(trees: Trees) -> set[str]:
    text = "\n".join(map(trees.text, filter(is_build_file, trees.paths)))
    lists = " ".join(re.findall(r"(?i)definitions\b[^)]*", text))
    return {*re.findall(r"-D(\w+)", text), *re.findall(r"\b[A-Z]\w+", lists)}


def _with_origins(macros: set[str], known: set[str], texts: Mapping[str, str]) -> set[str]:
    """Also those from which the source derives them."""
    found = macros - known - {"defined"}
    queue = list(found)
    for macro in queue:
        definition = re.compile(rf"(?:define|undef)\s+{macro}\b")
        for text in texts.values():
            if macro in text and definition.search(text):
                more = lines.macros_behind(macro, text) - known - found - {"defined"}
                found |= more
                queue += more
    return found
