"""The tasks that read wheels and run nothing: inspect and diff."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchkiln.builders import machine
from torchkiln.catalog import gpus
from torchkiln.inspect.diff.lines import changed_lines
from torchkiln.inspect.diff.wheels import Comparison, compare
from torchkiln.inspect.gpu import Support
from torchkiln.inspect.wheel import Inspection, inspect_wheel
from torchkiln.model.arch import Arch
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.workspace import Workspace
from torchkiln.packages.download import Downloads
from torchkiln.packages.wheel import PackageWheel, reading_wheels
from torchkiln.support import events, files
from torchkiln.support.errors import Refusal, refusal

_THIS_MACHINE = "local"


@dataclass(frozen=True)
class Inspected:
    inspection: Inspection
    # By each card's name as typed.
    gpus: Mapping[str, Support]
    findings: Sequence[Finding]


@reading_wheels()
def inspect(path: Path, gpu_names: Sequence[str]) -> Inspected:
    wheel = PackageWheel(path)
    cards = _cards(gpu_names)
    events.step("inspect", path.name)
    inspection = inspect_wheel(wheel)
    supports = {name: inspection.gpu_code.support(chips) for name, chips in cards.items()}
    about_cards = [_about_card(name, support) for name, support in supports.items()]
    return Inspected(inspection, supports, [*inspection.findings, *filter(None, about_cards)])


@reading_wheels()
def diff(path: Path, against: Path | None, workspace: Workspace) -> Comparison:
    """Without `against`, the official wheel is downloaded."""
    wheel = PackageWheel(path)
    other = PackageWheel(against) if against else _official(wheel, workspace)
    events.step("diff", f"{path.name} against {other.path}")
    return compare(inspect_wheel(wheel), inspect_wheel(other))


@reading_wheels()
def lines_of(comparison: Comparison) -> tuple[str, ...]:
    paths = [p for each in comparison.differences if each.group == "files" for p in each.paths]
    return tuple(changed_lines(comparison.wheel.path, comparison.against.path, paths))


def _official(wheel: PackageWheel, workspace: Workspace) -> PackageWheel:
    release, target = wheel.provenance.get("release") or wheel.version.base_version, wheel.target
    fix = "Name a wheel to compare with: --against FILE."
    if not wheel.package.has_official_wheel(release, target):
        message = (
            f"torchkiln knows no official {wheel.name} {release} for {target.name} on "
            f"{target.platform}."
        )
        raise refusal("official-unknown", message, fix)
    try:
        official = PackageWheel(Downloads(workspace.downloads).official(release, target))
    except Refusal as problem:
        # The advice that comes with it is for a build.
        fix = f"Check the network and your pip configuration, and run it again. {fix}"
        raise Refusal(*(replace(each, fix=fix) for each in problem.findings)) from None
    if official.target != target:
        files.remove(official.path.parent)
        message = f"pip's torch {release} is for {official.target.name}, not {target.name}."
        raise refusal("official-unknown", message, fix)
    return official


def _cards(names: Iterable[str]) -> dict[str, tuple[Arch, ...]]:
    cards = {name: _chips(name) for name in names}
    if unknown := [name for name, chips in cards.items() if not chips]:
        raise Refusal(*map(_unknown_card, unknown))
    return cards


def _chips(name: str) -> tuple[Arch, ...]:
    if name.lower() == _THIS_MACHINE:
        return machine.local_gpus()
    try:
        # With a dot or a prefix, since a bare 710 is more likely half of a card's name.
        return gpus.chips(name) if name.isdigit() else (Arch(*Arch.parse(name).capability),)
    except ValueError:
        return gpus.chips(name)


def _unknown_card(name: str) -> Finding:
    fix = "You can give its compute capability instead, as in --gpu 8.6."
    if name.lower() == _THIS_MACHINE:
        return error("gpu-unknown", "nvidia-smi reports no GPU in this machine.", fix)
    near = " or ".join(gpus.nearest(name))
    fix = f"Did you mean {near}? {fix}" if near else fix
    return error("gpu-unknown", f"The GPU {name!r} is not in the catalog.", fix)


def _about_card(name: str, support: Support) -> Finding | None:
    fix = f"Build a wheel with --gpu {name!r}, or with its compute capability in --arch."
    if support.level == "jit":
        message = f"On {name} the first use of the GPU can take minutes: {support.reason}."
        return warning("gpu-needs-jit", message, fix)
    if support.level == "none":
        return error("gpu-not-served", f"The wheel cannot use {name}: {support.reason}.", fix)
    return None
