"""An unfinished build keeps its commit, since its branch may move before it is resumed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.values import is_url
from torchkiln.model.workspace import Workspace
from torchkiln.support import files
from torchkiln.support.errors import KilnError
from torchkiln.workflows.result import Cell


def pinned(config: Config, workspace: Workspace, current: str) -> str:
    """The commit to build for a ref that now means `current`."""
    pin = _pin(config, workspace)
    is_superseded = (pin.parent / f"delivered-{current}").exists()
    return pin.read_text() if pin.exists() and not is_superseded else current


def was_begun(config: Config, workspace: Workspace) -> bool:
    """Whether a build with this source, matrix and [build] was ever started here."""
    return _pin(config, workspace).parent.exists()


@contextmanager
def holding(config: Config, cells: Sequence[Cell]) -> Iterator[None]:
    facts = cells[0].facts
    for cell in cells:
        _pin(cell.config, facts.workspace).parent.mkdir(parents=True, exist_ok=True)
    pin = _pin(config, facts.workspace)
    files.write_whole(pin, facts.source.commit)
    try:
        yield
    except KilnError:
        # In the user's own checkout, the next commit is most likely the mend for this failure.
        if not is_url(facts.source.url):
            pin.unlink(missing_ok=True)
        raise


def release(config: Config, facts: Facts) -> None:
    pin = _pin(config, facts.workspace)
    pin.unlink(missing_ok=True)
    # This may be the new commit of a branch whose old one is still pinned.
    (pin.parent / f"delivered-{facts.source.commit}").touch()


def _pin(config: Config, workspace: Workspace) -> Path:
    tools = config.build.model_dump(
        exclude={"jobs", "route"}, exclude_defaults=True, warnings=False
    )
    build = fingerprint(config.source.url, config.matrix.model_dump(exclude_defaults=True), tools)
    return workspace.pin(build) / fingerprint(config.source.commit)
