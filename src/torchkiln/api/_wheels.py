"""The tasks that work on any wheel, wherever it was built."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchkiln.api._arguments import PathLike, as_flags, path, several, using_workspace
from torchkiln.api._finish import Delivered
from torchkiln.api._task import Result, Stopped, task
from torchkiln.builders import machine
from torchkiln.config.load import config_of_flags
from torchkiln.model.packing import Packing
from torchkiln.model.results import Artifact, Check
from torchkiln.model.versions import build_tag
from torchkiln.packages.loaders import loader_for
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import PackageWheel, reading_wheels
from torchkiln.repack.closure import Search
from torchkiln.repack.library_folders import Folder, folders_at
from torchkiln.repack.libtorch import cut_libtorch
from torchkiln.repack.wheel import Stamp, repack_wheel
from torchkiln.smoke import run as smoking
from torchkiln.support import events
from torchkiln.support.delivery import require_writable
from torchkiln.support.errors import Failure, refusal

_FOR_A_GIVEN_WHEEL = {"cuda-libs", "label", "wheel-version", "config"}


@dataclass(frozen=True)
class LibtorchResult(Result):
    artifacts: tuple[Artifact, ...]


@dataclass(frozen=True)
class SmokeResult(Result):
    checks: tuple[Check, ...]


@task
def libtorch(
    *,
    wheel: PathLike,
    libs: Sequence[PathLike] = (),
    out: PathLike = "dist",
    progress: events.Listener | None = None,
) -> LibtorchResult:
    """Cuts the LibTorch zip from a wheel."""
    require_writable(path(out))
    with reading_wheels():
        given = TorchWheel(path(wheel))
        events.step("libtorch", given.path.name)
        search = _search(given, list(map(path, several(libs))))
        artifact, findings = cut_libtorch(given, search, path(out))
    events.report(*findings)
    return LibtorchResult((artifact,))


@task
def smoke(
    *,
    wheel: PathLike,
    arch: str | None = None,
    require_gpu: bool = False,
    config: PathLike | None = None,
    offline: PathLike | None = None,
    progress: events.Listener | None = None,
) -> SmokeResult:
    """Installs a wheel in a fresh environment, and tries it."""
    with using_workspace("smoke", offline) as workspace, reading_wheels():
        asked = config_of_flags(as_flags({"arch": arch, "config": config}), Path.cwd())
        given = TorchWheel(path(wheel))
        options = smoking.SmokeOptions(
            asked.build.arch, require_gpu, machine.local_gpus(), image=asked.test.image
        )
        tested = smoking.smoke(given, options, workspace)
    if tested.has_failed:
        raise Stopped(Failure(*tested.findings), SmokeResult(tested.checks))
    events.report(*tested.findings)
    return SmokeResult(tested.checks)


@reading_wheels()
def repack_given(
    file: Path, libs: Sequence[Path], flags: Mapping[str, Any], out: Path
) -> Delivered:
    if others := sorted(flags.keys() - _FOR_A_GIVEN_WHEEL):
        message = f"--{others[0]} describes a build, and --wheel is one that is finished."
        raise refusal("flags-conflict", message, "Give only one of them.")
    settings = config_of_flags(flags, Path.cwd()).wheel
    if settings.cuda_libs == "static":
        message = "A finished wheel cannot be linked statically: that takes a compile."
        raise refusal("flags-conflict", message, "Use --cuda-libs bundle, pip or system.")
    require_writable(out)
    wheel = PackageWheel(file)
    packing = Packing(settings.cuda_libs, settings.exclude, settings.glibc)
    stamp = Stamp(settings.version, settings.label, settings.version and build_tag(settings.label))
    events.step("repack", f"{file.name}, with --cuda-libs {packing.cuda_libs}")
    made = repack_wheel(wheel, _search(wheel, libs), packing, stamp, out, {})
    events.report(*made.findings)
    return Delivered(made.artifact, (), wheel.numpy)


def _search(wheel: PackageWheel, libs: Sequence[Path]) -> Search:
    """This machine's own folders count only for a wheel of its system."""
    system, folders = wheel.target.system, []
    if machine.this_platform().startswith(system):
        named = os.environ.get(loader_for(wheel.target).variable, "").split(os.pathsep)
        folders = [Path(part) for part in named if part]
        folders += machine.system_library_folders() if system == "linux" else []
    if system == "windows" and folders:
        # What lies there is Windows' own or a driver's, and not ours to pass on.
        folders = [each for each in folders if not each.is_relative_to(os.environ["SYSTEMROOT"])]
    return Search([each for path in libs for each in folders_at(path)], list(map(Folder, folders)))
