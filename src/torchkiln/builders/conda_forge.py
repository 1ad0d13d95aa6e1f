"""Installs packages from conda-forge, with no conda."""

import asyncio
from collections.abc import Coroutine, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, TypeVar

from torchkiln.model.workspace import Workspace
from torchkiln.support import events

if TYPE_CHECKING:
    from rattler import Client

_T = TypeVar("_T")
MIRROR_HINT = "A mirror of conda-forge goes under [mirrors] in ~/.config/rattler/config.toml."


class Unavailable(Exception):
    """The packages cannot be solved or fetched."""

    @property
    def lines(self) -> list[str]:
        return str(self).splitlines()[:15]


def require_reachable(workspace: Workspace) -> None:
    import rattler

    async def ask() -> None:
        gateway = rattler.Gateway(workspace.conda_cache / "repodata", client=_client())
        await gateway.query(["conda-forge"], ["noarch"], ["pip"], recursive=False)

    _run(ask())


def install(
    specs: Sequence[str],
    prefix: Path,
    workspace: Workspace,
    *,
    glibc: str | None = None,
    cuda: str | None = None,
    seen_at: PurePath | None = None,
    subdir: str | None = None,
) -> dict[str, str]:
    """Gives each package's version and build. All must run under `glibc`, if that is given, and
    are for this machine unless `subdir` names another of conda's platforms."""
    import rattler

    async def solve_and_install() -> dict[str, str]:
        client = _client()
        machine = rattler.VirtualPackageOverrides(
            libc=rattler.Override.string(glibc) if glibc else None,
            cuda=rattler.Override.string(cuda) if cuda else None,
        )
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            platforms=[rattler.Subdir(subdir), "noarch"] if subdir else None,
            gateway=rattler.Gateway(workspace.conda_cache / "repodata", client=client),
            virtual_packages=rattler.VirtualPackage.detect(machine),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        events.step("download", f"{len(records)} packages, {megabytes:.0f} MB unless cached")
        await rattler.install(
            records,
            prefix,
            workspace.conda_cache / "packages",
            platform=rattler.Subdir(subdir) if subdir else None,
            client=client,
            show_progress=False,
            alternative_target_prefix=seen_at,
        )
        return {each.name.normalized: f"{each.version} {each.build}" for each in records}

    return _run(solve_and_install())


def _client() -> "Client":
    import rattler

    # Mirrors, proxies and credentials come from the configuration that rattler's tools share.
    return rattler.Client.from_config(rattler.Config.load_from_default_locations("torchkiln"))


def _run(work: Coroutine[None, None, _T]) -> _T:
    from rattler import exceptions

    try:
        return asyncio.run(work)
    except (exceptions.SolverError, exceptions.GatewayError, exceptions.InstallerError) as problem:
        raise Unavailable(str(problem)) from None
