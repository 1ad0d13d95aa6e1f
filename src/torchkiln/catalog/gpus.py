"""GPUs by name."""

import re
from difflib import get_close_matches
from itertools import combinations

from torchkiln.catalog.rows import load
from torchkiln.model.arch import Arch, merge

_BRANDS = re.compile(r"NVIDIA|GEFORCE|TESLA")
# What nvidia-smi prints beside a name. A hash could spell any card.
_BESIDE = re.compile(r"\(UUID.*?\)|,\s*\d+\s*[MG]I?B\b")
_BETWEEN = re.compile(r"[,;/&+]| AND |(?<=\d{4}) (?=\d{4}\b)")


def nearest(typed: str) -> list[str]:
    names = {name.upper(): name for row in load("gpus")["names"].values() for name in row}
    unknown = next((part for part in _parts(typed) if not _chips_of_one(part)), "")
    return [names[each] for each in get_close_matches(unknown.removeprefix("QUADRO "), names)]


def chips(typed: str) -> tuple[Arch, ...]:
    """The capabilities of the chips sold under a name, or several; none if one is unknown."""
    found = list(map(_chips_of_one, _parts(typed)))
    return merge(chip for each in found for chip in each) if all(found) else ()


def _parts(typed: str) -> list[str]:
    text = _BRANDS.sub(" ", _BESIDE.sub(" ", typed.upper()))
    return [part.strip() for part in _BETWEEN.split(text) if part.strip()]


def _chips_of_one(name: str) -> tuple[Arch, ...]:
    words = _words(name)
    if set(words) & set(load("gpus")["other-makers"]):
        return ()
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
