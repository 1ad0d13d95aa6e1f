"""`diff`: the differences between two wheels, grouped, with the expected ones set apart."""

import re
from collections.abc import Iterator, Sequence
from typing import get_args

from torchkiln import api
from torchkiln.cli.report import Tables, listed, short_path
from torchkiln.inspect.diff.difference import Difference, Effect

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_HEADINGS = {
    "breaks": "What works with the other wheel fails with this one",
    "differs": "Worth a look",
    "expected": "Accounted for by the patches, the label and the packing",
}


def show(result: api.DiffResult) -> Tables:
    paths = [("here", short_path(result.details.path)), ("there", short_path(result.against))]
    yield paths if result.differences else [*paths, ("differences", "none")]
    for effect in get_args(Effect):
        if found := [each for each in result.differences if each.effect == effect]:
            yield [(effect.upper(), _HEADINGS[effect]), *_rows(found)]
    # A stranger's wheel must not steer the terminal.
    yield listed("lines", [_CONTROL.sub("?", line) for line in result.lines])


def _rows(differences: Sequence[Difference]) -> Iterator[tuple[str, str]]:
    group = None
    for difference in differences:
        yield ("" if difference.group == group else difference.group), difference.what
        yield "", f"  {difference.explanation}"
        group = difference.group
