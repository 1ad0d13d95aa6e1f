"""`fetch`: all that a build needs, in one folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from torchkiln.api._arguments import PathLike, Settings, path, using_workspace
from torchkiln.api._planning import UsedPatch, config_with_packages, plan_set, used_patches
from torchkiln.api._task import Result, task
from torchkiln.extend import supplies
from torchkiln.model.facts import Facts
from torchkiln.offline.fetching import fill
from torchkiln.support import offline
from torchkiln.support.delivery import require_writable
from torchkiln.support.errors import refusal


@dataclass(frozen=True)
class FetchDetails:
    facts: Facts
    files: tuple[Path, ...]


@dataclass(frozen=True)
class FetchResult(Result):
    outputs: dict[str, str]
    # The builds that the folder has all for, in words.
    serves: tuple[str, ...]
    patches: tuple[UsedPatch, ...]
    details: FetchDetails = field(repr=False, compare=False)


@task
def fetch(
    *, out: PathLike, package: Sequence[PathLike] = (), **settings: Unpack[Settings]
) -> FetchResult:
    """Gathers all that a build needs into the folder `out`, for `offline`."""
    if settings.get("offline"):
        message = "fetch needs the network, and --offline rules it out."
        raise refusal("flags-conflict", message, "Name the folder to fill with --out.")
    root = path(out)
    with using_workspace("fetch") as workspace:
        config = config_with_packages(settings, package)
        require_writable(root)
        with offline.filling(root, workspace) as folder:
            planned = plan_set(config, workspace, will_build=True)
            planned.require_possible()
            fill(folder, planned.plans, supplies.to_gather(folder, planned.packages))
    details = FetchDetails(planned.facts, tuple(root / name for name in folder.manifest.sha256))
    serves = tuple(map(str, folder.manifest.builds))
    return FetchResult({"folder": str(root)}, serves, used_patches(planned.facts), details)
