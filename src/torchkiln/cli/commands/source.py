"""The stages that need only the source."""

from functools import partial

from torchkiln.cli import given
from torchkiln.source.assemble import Until
from torchkiln.workflows import planning, settings
from torchkiln.workflows.result import Result


def _prepare(flags: given.Flags, result: Result, until: Until, tags: bool = False) -> None:
    planning.prepare_source(given.config(flags), settings.workspace(), result, until, tags)


clone = partial(_prepare, until=Until.CLONE)
patch = partial(_prepare, until=Until.PATCH)
sync_submodules = partial(_prepare, until=Until.SUBMODULES)
tag = partial(_prepare, until=Until.SUBMODULES, tags=True)
