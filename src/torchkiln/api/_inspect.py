"""The tasks that read wheels and run nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchkiln.api._arguments import PathLike, several, using_workspace, wheel_path
from torchkiln.api._task import Result, fail_on_errors, task
from torchkiln.inspect import run as examine
from torchkiln.inspect.diff.difference import Difference
from torchkiln.inspect.linking import Library
from torchkiln.inspect.sizes import Size
from torchkiln.inspect.wheel import Inspection
from torchkiln.support.events import Listener
from torchkiln.workspace import location, patch_names

_OFFICIAL = "official"


@dataclass(frozen=True)
class GpuSupport:
    # native, jit or none.
    support: str
    reason: str


@dataclass(frozen=True)
class WheelPatch:
    # None unless the patch was built in this workspace.
    name: str | None
    subject: str | None
    sha256: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class InspectResult(Result):
    """None stands for what the wheel does not tell."""

    version: str
    commit: str | None
    patches: tuple[WheelPatch, ...]
    python: str
    cuda: str
    platform: str
    cxx11_abi: bool | None
    glibc: str | None
    macos: str | None
    driver: str | None
    sass: Sequence[str]
    ptx: Sequence[str]
    gpu_code: Mapping[str, Any]
    features: Mapping[str, bool | None]
    requires: tuple[str, ...]
    libraries: tuple[Library, ...]
    sizes: tuple[Size, ...]
    gpus: Mapping[str, GpuSupport]
    details: Inspection = field(repr=False, compare=False)


@dataclass(frozen=True)
class DiffResult(Result):
    against: Path
    differences: tuple[Difference, ...]
    details: Inspection = field(repr=False, compare=False)
    # With `lines`: a unified diff of the Python files.
    lines: tuple[str, ...] = ()


@task
def inspect(
    *, wheel: PathLike, gpu: Sequence[str] = (), progress: Listener | None = None
) -> InspectResult:
    """What a wheel holds, and which cards it runs on."""
    inspected = examine.inspect(wheel_path(wheel), several(gpu))
    found, cards = inspected.inspection, inspected.gpus.items()
    result = InspectResult(
        version=found.version,
        commit=found.commit,
        patches=tuple(_patches(found.provenance)),
        python=found.target.python,
        cuda=found.target.cuda,
        platform=found.target.platform,
        cxx11_abi=found.cxx11_abi,
        glibc=found.glibc,
        macos=found.macos,
        driver=found.driver,
        sass=found.gpu_code.sass,
        ptx=found.gpu_code.ptx,
        gpu_code=found.gpu_code.entries,
        features=found.features,
        requires=found.requires,
        libraries=found.libraries,
        sizes=found.sizes,
        gpus={name: GpuSupport(each.level, each.reason) for name, each in cards},
        details=found,
    )
    return fail_on_errors(result, inspected.findings)


def _patches(provenance: Mapping[str, Any]) -> Iterator[WheelPatch]:
    for patch in provenance.get("patches", []):
        sha256 = patch.get("sha256", "")
        name = patch_names.recall(sha256, location.workspace())
        subject = provenance.get("subjects", {}).get(sha256)
        yield WheelPatch(name, subject, sha256, tuple(patch.get("files", [])))


@task
def diff(
    *,
    wheel: PathLike,
    against: PathLike = _OFFICIAL,
    lines: bool = False,
    progress: Listener | None = None,
) -> DiffResult:
    """Compares a wheel with another, or with the official one."""
    other = None if against == _OFFICIAL else wheel_path(against)
    with using_workspace("diff") as workspace:
        comparison = examine.diff(wheel_path(wheel), other, workspace)
        changed = examine.lines_of(comparison) if lines else ()
    result = DiffResult(comparison.against.path, comparison.differences, comparison.wheel, changed)
    return fail_on_errors(result, comparison.findings)
