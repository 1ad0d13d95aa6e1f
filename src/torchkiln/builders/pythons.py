"""Target Pythons from conda-forge, and private environments on top of them."""

import asyncio
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path, PurePath

from torchkiln.model.target import numbers
from torchkiln.model.workspace import PYTHON_IN_CONTAINER, Workspace
from torchkiln.support import events, process, store
from torchkiln.support.errors import refusal

# They would let the caller's packages into a private environment, or pip's out of it.
_LEAKY = ("PYTHON", "PIP_TARGET", "PIP_PREFIX", "PIP_USER", "LD_", "VIRTUAL_ENV", "CONDA_PREFIX")


def private_env() -> dict[str, str]:
    """The caller's variables, pip's configuration among them, less those that leak."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_LEAKY)}


def interpreter(version: str, workspace: Workspace) -> Path:
    prefix = workspace.python(version)
    return store.once(prefix, lambda: store.Stored(_install(version, prefix, workspace))).path


def for_container(version: str, workspace: Workspace) -> Path:
    """A prefix that is made to be mounted. It brings ccache, which an image may lack."""
    prefix = workspace.python(f"{version}-container")
    store.once(
        prefix,
        lambda: store.Stored(_install(version, prefix, workspace, ["ccache"], PYTHON_IN_CONTAINER)),
    )
    return prefix


def runner(version: str, workspace: Workspace) -> Path:
    """A Python to run a wheel with. Our own will do, and needs no network; a build cannot take
    it, since it may lack headers."""
    is_ours = numbers(version) == sys.version_info[:2] and not sys.abiflags
    return (
        Path(sys.executable)
        if is_ours and find_spec("ensurepip")
        else interpreter(version, workspace)
    )


def create_environment(base: Path, version: str, folder: Path, workspace: Workspace) -> Path:
    """An environment that holds only pip. Gives its Python."""
    if numbers(version) < (3,):
        return _install(version, folder, workspace)  # It has no venv module.
    outcome = process.run([base, "-m", "venv", folder], env=private_env())
    if not outcome.ok:
        raise refusal(
            "python-unavailable",
            f"Python {version} could not make an environment in {folder}.",
            f"Check the free disk space. If that Python is damaged, delete "
            f"{workspace.python(version)}: it is installed again.",
            outcome.tail[-10:],
        )
    return folder / "bin" / "python"


def pip_install(python: Path, args: Sequence[str | Path]) -> process.Outcome:
    argv: list[str | Path] = [
        python,
        "-m",
        "pip",
        "install",
        "--disable-pip-version-check",
        "--no-input",
    ]
    return process.run([*argv, "--no-compile", *args], cwd=python.parent, env=private_env())


def _install(
    version: str,
    prefix: Path,
    workspace: Workspace,
    more: Sequence[str] = (),
    seen_at: PurePath | None = None,
) -> Path:
    import rattler
    from rattler import exceptions

    async def solve_and_install() -> None:
        # Mirrors, proxies and credentials come from the configuration that rattler's tools share.
        config = rattler.Config.load_from_default_locations("torchkiln")
        client = rattler.Client.from_config(config)
        records = await rattler.solve(
            ["conda-forge"],
            [f"python {version}.*", "pip", *more],
            gateway=rattler.Gateway(workspace.conda_cache / "repodata", client=client),
            # An image may be as old as CentOS 7, whatever this machine is.
            virtual_packages=rattler.VirtualPackage.detect(
                rattler.VirtualPackageOverrides(
                    libc=rattler.Override.string("2.17") if seen_at else None
                )
            ),
        )
        packages = workspace.conda_cache / "packages"
        await rattler.install(
            records,
            prefix,
            packages,
            client=client,
            show_progress=False,
            alternative_target_prefix=seen_at,
        )

    events.step("python", f"installing Python {version} from conda-forge")
    try:
        asyncio.run(solve_and_install())
    except (exceptions.SolverError, exceptions.GatewayError, exceptions.InstallerError) as problem:
        raise refusal(
            "python-unavailable",
            f"Python {version} could not be installed from conda-forge.",
            "Check --python and the network. A mirror of conda-forge goes under [mirrors] in "
            "~/.config/rattler/config.toml.",
            str(problem).splitlines()[:10],
        ) from None
    return prefix / "bin" / "python"
