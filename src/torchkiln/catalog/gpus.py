"""GPUs by name."""

import re
from difflib import get_close_matches

from torchkiln.catalog.rows import load
from torchkiln.model.arch import Arch


def nearest(typed: str) -> list[str]:
    return get_close_matches(typed.upper(), {name for row in load("gpus").values() for name in row})


def chips(typed: str) -> tuple[Arch, ...]:
    """The capabilities of the chips sold under a name; none if the name is unknown."""
    found = [
        (len(_words(name).split()), capability)
        for capability, cards in load("gpus").items()
        for name in cards
        if _words(name) in _words(typed)
    ]
    longest = max((length for length, _ in found), default=0)
    return tuple(sorted({Arch.parse(text) for length, text in found if length == longest}))


def _words(name: str) -> str:
    return f" {' '.join(re.findall(r'[a-z]+|[0-9]+', name.lower()))} "
