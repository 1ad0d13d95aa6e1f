"""GPUs by name."""

import re
from difflib import get_close_matches
from itertools import combinations

from torchkiln.catalog.rows import load
from torchkiln.model.arch import Arch, merge

_BRANDS = re.compile(r"NVIDIA|GEFORCE|TESLA")


def nearest(typed: str) -> list[str]:
    names = {name.upper(): name for row in load("gpus")["names"].values() for name in row}
    return [
        names[each] for each in get_close_matches(_BRANDS.sub("", typed.upper()).strip(), names)
    ]


def chips(typed: str) -> tuple[Arch, ...]:
    """The capabilities of the chips sold under a name; none if the name is unknown."""
    words = _words(_BRANDS.sub(" ", typed.upper()))
    for prefix in ["", *load("gpus")["prefixes"]]:
        if found := _chips(_words(prefix) + words):
            return found
    return ()


def _chips(words: list[str]) -> tuple[Arch, ...]:
    spans = {
        " ".join(words[start:end]): set(range(start, end))
        for start, end in combinations(range(len(words) + 1), 2)
    }
    found = [
        (spans[key], capability)
        for capability, cards in load("gpus")["names"].items()
        for key in (" ".join(_words(name)) for name in cards)
        if key in spans
    ]
    return merge(
        Arch.parse(capability)
        for span, capability in found
        if not any(span & other and len(other) > len(span) for other, _ in found)
    )


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|[0-9]+", name.lower())
