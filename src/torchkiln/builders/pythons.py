"""Target Pythons from conda-forge, and private environments on top of them."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path, PurePath

from torchkiln.builders import conda_forge
from torchkiln.catalog import conda
from torchkiln.model.target import Target, numbers
from torchkiln.model.workspace import PYTHON_IN_CONTAINER, Workspace
from torchkiln.support import events, files, process, store
from torchkiln.support.errors import refusal

# They would let the caller's packages into a private environment, or pip's out of it.
_LEAKY = ("PYTHON", "PIP_TARGET", "PIP_PREFIX", "PIP_USER", "VIRTUAL_ENV", "CONDA_PREFIX")
_LEAKY_TO_THE_LOADER = ("LD_", "DYLD_")
_IS_WINDOWS = sys.platform == "win32"
# Or an old Python of conda's would find its DLLs only once it was activated.
OWN_DLLS = {"CONDA_DLL_SEARCH_MODIFICATION_ENABLE": "1"} if _IS_WINDOWS else {}
# conda puts the bare prefix into Python's compiler flags, where distutils splits it at a space.
_QUOTE_PREFIX = """
for _name, _flags in list(build_time_vars.items()):
    if _name in ("CC", "CXX") or _name.endswith(("FLAGS", "SHARED")):
        _prefix = build_time_vars["prefix"]
        build_time_vars[_name] = str(_flags).replace(_prefix, '"%s"' % _prefix)
"""


def private_env() -> dict[str, str]:
    """The caller's variables, pip's configuration among them, less those that leak."""
    leaky = _LEAKY + _LEAKY_TO_THE_LOADER
    return {k: v for k, v in os.environ.items() if not k.startswith(leaky)} | OWN_DLLS


def of_environment(folder: Path) -> Path:
    if not _IS_WINDOWS:
        return folder / "bin" / "python"
    is_venv = (folder / "pyvenv.cfg").exists()
    return folder / "Scripts" / "python.exe" if is_venv else folder / "python.exe"


def packages_of(folder: Path, version: str) -> Path:
    return folder / ("Lib" if _IS_WINDOWS else f"lib/python{version}") / "site-packages"


def interpreter(version: str, workspace: Workspace) -> Path:
    prefix = workspace.python(version)
    return store.once(prefix, lambda: store.Stored(_install(version, prefix, workspace))).path


def for_container(version: str, workspace: Workspace) -> Path:
    """A prefix that is made to be mounted."""
    prefix = workspace.python(f"{version}-container")
    store.once(
        prefix,
        lambda: store.Stored(_install(version, prefix, workspace, PYTHON_IN_CONTAINER)),
    )
    return prefix


def runner(version: str, workspace: Workspace) -> Path:
    """A Python to run a wheel with. Our own will do, and needs no network; a build cannot take
    it, since it may lack headers."""
    is_ours = numbers(version) == sys.version_info[:2] and not getattr(sys, "abiflags", "")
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
    if outcome.ok and numbers(version) < (3, 8):
        # Their own pip refuses a wheel file whose name the user's constraints mention.
        outcome = pip_install(of_environment(folder), ["pip>=20.3,<22"])
    if not outcome.ok:
        raise refusal(
            "python-unavailable",
            f"Python {version} could not make an environment in {folder}.",
            f"Check the free disk space. If that Python is damaged, delete "
            f"{workspace.python(version)}: it is installed again.",
            outcome.tail[-10:],
        )
    return of_environment(folder)


def emulated_environment(
    target: Target, emulator: Sequence[str], folder: Path, workspace: Workspace
) -> Path:
    """One for another CPU. Its `python` is a script, so that the kernel need not know that CPU."""
    platform = conda.platform(target.platform)
    assert platform
    python = _install(target.python, folder, workspace, subdir=platform.subdir)
    command = shlex.join([*emulator, str(python.resolve())])
    python.unlink()
    python.write_text(f'#!/bin/sh\nexec {command} "$@"\n', "utf-8")
    python.chmod(0o755)
    return python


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
    seen_at: PurePath | None = None,
    subdir: str | None = None,
) -> Path:
    events.step("python", f"installing Python {version} from conda-forge")
    specs = [f"python {version}.*", "pip"]
    try:
        # An image may be as old as CentOS 7, whatever this machine is.
        glibc = conda.oldest_glibc() if seen_at else None
        conda_forge.install(specs, prefix, workspace, glibc=glibc, seen_at=seen_at, subdir=subdir)
    except conda_forge.Unavailable as problem:
        raise refusal(
            "python-unavailable",
            f"Python {version} could not be installed from conda-forge.",
            f"Check --python and the network. {conda_forge.MIRROR_HINT}",
            problem.lines,
        ) from None
    if not seen_at and re.search(r"[\s']", str(prefix)):
        for module in prefix.glob("lib/python*/_sysconfigdata*.py"):
            files.write_whole(module, files.read_text(module) + _QUOTE_PREFIX)
    return of_environment(prefix)
