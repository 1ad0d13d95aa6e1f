"""`init`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchkiln.api._arguments import as_flags
from torchkiln.api._task import Result, task
from torchkiln.config import project
from torchkiln.config.load import config_of_flags
from torchkiln.support.events import Listener


@dataclass(frozen=True)
class InitResult(Result):
    created: tuple[str, ...]
    # Of each of a project's files, whether it is new.
    details: dict[str, bool] = field(repr=False, compare=False)


@task
def init(
    *,
    commit: str | None = None,
    python: Sequence[str] = (),
    cuda: Sequence[str] = (),
    progress: Listener | None = None,
) -> InitResult:
    """Makes the current folder a project. A file that is there is left alone."""
    here = Path.cwd()
    given = {"commit": commit, "python": python or None, "cuda": cuda or None}
    asked = config_of_flags(as_flags(given), here)
    is_new = project.init(here, asked.source.commit, asked.matrix)
    return InitResult(tuple(name for name in is_new if is_new[name]), is_new)
