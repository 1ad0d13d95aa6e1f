"""The places that an installed wheel is run in: this machine, or a container."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from torchkiln.builders import pythons
from torchkiln.support import process

if TYPE_CHECKING:
    from torchkiln.builders.engine import Engine, Setting

_CHECK_SECONDS = 30 * 60
_ABOUT_THE_MACHINE = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "OPENBLAS_CORETYPE")


class Room(Protocol):
    def check(self, argv: Sequence[str], folder: Path) -> process.Outcome:
        """Runs our probe, with next to nothing of the caller's environment."""

    def test(self, command: str, folder: Path, programs: Path, log: Path) -> process.Outcome:
        """Runs a line of the user's through the shell, with `programs` first on the path."""


def _check_env(folder: Path) -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in _ABOUT_THE_MACHINE if name in os.environ},
        **dict.fromkeys(("HOME", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR"), str(folder)),
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # torch asks for a name, and a container's user has none.
        "USER": "torchkiln",
    }


def _paths(
    env: Mapping[str, str], libraries: Sequence[Path], programs: Path | None = None
) -> dict[str, str]:
    parts = {
        "PATH": [programs, env.get("PATH", os.defpath)],
        "LD_LIBRARY_PATH": [env.get("LD_LIBRARY_PATH"), *libraries],
    }
    return {name: ":".join(map(str, filter(None, each))) for name, each in parts.items()}


@dataclass(frozen=True)
class Host:
    """The driver may be found only through the caller's LD_LIBRARY_PATH, so that stays. If a
    library on it wins over one of the wheel's, self-contained says so."""

    library_folders: Sequence[Path]

    def check(self, argv: Sequence[str], folder: Path) -> process.Outcome:
        env = _check_env(folder) | _paths(os.environ, self.library_folders)
        return process.run(argv, cwd=folder, env=env, timeout=_CHECK_SECONDS)

    def test(self, command: str, folder: Path, programs: Path, log: Path) -> process.Outcome:
        env = pythons.private_env() | _paths(os.environ, self.library_folders, programs)
        env["VIRTUAL_ENV"] = str(programs.parent)
        return process.run(["sh", "-c", command], cwd=folder, env=env, log=log)


@dataclass(frozen=True)
class Container:
    """It sees the environment and its Python at the paths that they have on this machine."""

    engine: "Engine"
    setting: "Setting"
    image_env: Mapping[str, str]
    library_folders: Sequence[Path]

    def check(self, argv: Sequence[str], folder: Path) -> process.Outcome:
        env = _check_env(folder) | _paths(self.image_env, self.library_folders)
        setting = replace(self.setting, env=env, cwd=folder, network="none")
        # A container's first process ignores the signal of abort().
        argv = ["sh", "-c", '"$@"; exit', "sh", *argv]
        return self.engine.run(setting, argv, timeout=_CHECK_SECONDS)

    def test(self, command: str, folder: Path, programs: Path, log: Path) -> process.Outcome:
        env = _check_env(Path("/tmp")) | _paths(self.image_env, self.library_folders, programs)
        env["VIRTUAL_ENV"] = str(programs.parent)
        mounts = {**self.setting.mounts, folder: folder}
        setting = replace(self.setting, mounts=mounts, env=env, cwd=folder)
        return self.engine.run(setting, ["sh", "-c", command], log)
