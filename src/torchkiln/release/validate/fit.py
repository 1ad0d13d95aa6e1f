"""Whether the packages of a folder fit its torch wheels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchkiln.inspect.wheel import ABI_NAMES, Inspection
from torchkiln.model.arch import Arch, unserved
from torchkiln.model.config import PackageConfig
from torchkiln.model.target import numbers
from torchkiln.packages.torch import interface
from torchkiln.packages.torch.package import TORCH
from torchkiln.packages.wheel import PackageWheel
from torchkiln.smoke.results import CheckResult


@dataclass(frozen=True)
class Read:
    wheel: PackageWheel
    inspection: Inspection


def needs_torch(wheel: PackageWheel) -> bool:
    is_extension = wheel.package.companion or TORCH in wheel.required_packages
    return bool(is_extension) and wheel.package is not TORCH


def torch_for(package: Read, folder: Sequence[Read]) -> Read | None:
    """Of those that it fits, the one that it was built for comes first."""
    fitting = [each for each in _candidates(package, folder) if not any(_misfits(package, each))]
    return min(fitting, key=lambda torch: not _is_built_for(package, torch), default=None)


def packages_for(torch: Read, folder: Sequence[Read]) -> list[Read]:
    """One of each name. A release's own comes before one that only happens to fit."""
    fitting = [
        each
        for each in folder
        if needs_torch(each.wheel) and _candidates(each, [torch]) and not any(_misfits(each, torch))
    ]
    fitting.sort(key=lambda each: (_is_built_for(each, torch), each.wheel.version))
    return list({each.wheel.package.name: each for each in fitting}.values())


def check_fit(package: Read, folder: Sequence[Read]) -> CheckResult:
    if not any(each.wheel.package is TORCH for each in folder):
        return CheckResult("skipped", "the folder has no torch, so pip chooses one")
    if torch := torch_for(package, folder):
        return CheckResult("passed", f"it fits {torch.wheel.path.name}")
    reasons = [
        f"{torch.wheel.path.name}: {', '.join(_misfits(package, torch))}"
        for torch in _candidates(package, folder)
    ]
    return CheckResult("failed", "; ".join(reasons) or "no torch here has its Python and platform")


def check_packages(
    torch: Read, folder: Sequence[Read], asked: Sequence[PackageConfig]
) -> CheckResult:
    names = [each.name for each in asked if each.name]
    if not names:
        return CheckResult("skipped", "no entry of the config's [[packages]] has a `name`")
    present = {each.wheel.package.name for each in packages_for(torch, folder)}
    if absent := [name for name in names if name not in present]:
        return CheckResult("failed", f"the folder has no {' and no '.join(absent)} that fits it")
    return CheckResult("passed", f"the folder has {', '.join(names)} for it")


def _candidates(package: Read, folder: Sequence[Read]) -> list[Read]:
    return [
        each
        for each in folder
        if each.wheel.package is TORCH and package.wheel.installs_on(each.wheel.target)
    ]


def _is_built_for(package: Read, torch: Read) -> bool:
    built_for = package.wheel.provenance.get("torch") or {}
    return built_for.get("version") == str(torch.wheel.version)


def _misfits(package: Read, torch: Read) -> Iterator[str]:
    wheel, other = package.wheel, torch.wheel
    has_binaries = any(file.binary for file in package.inspection.files.values())
    for pin in wheel.torch_pins:
        if not pin.specifier.contains(other.version, prereleases=True):
            yield f"it requires {pin}"
    if built_for := wheel.provenance.get("torch"):
        own, theirs = built_for["cxx11_abi"], torch.inspection.cxx11_abi
        if None not in (own, theirs) and own != theirs:
            yield f"it has the {ABI_NAMES[own]} ABI, and torch the {ABI_NAMES[theirs]} one"
        # With one label or --wheel-version, two builds of torch can have one version.
        if wheel.keeps_official_binaries:
            if has_binaries and (change := interface.recorded_change(other.provenance)):
                yield f"it has the official binaries, and {change}"
        elif built_for["commit"] != other.commit:
            yield "it was compiled against another commit of torch"
        elif has_binaries and built_for.get("headers") not in (None, interface.headers_of(other)):
            yield "it was compiled against other headers of torch"
    if _is_built_for(package, torch):
        return
    # Only these say which variant they are for.
    says_variant = wheel.package.companion and has_binaries
    is_other_cuda = numbers(wheel.target.cuda)[:1] != numbers(other.target.cuda)[:1]
    if is_other_cuda and (wheel.target.has_cuda or says_variant):
        yield f"it is for {wheel.target.variant}, and torch for {other.target.variant}"
    cards, codes = (
        list(map(Arch.parse, torch.inspection.gpu_code.sass)),
        package.inspection.gpu_code.own,
    )
    if cards and codes and unserved(cards, codes) == cards:
        yield f"it has code for none of torch's cards, only {' '.join(codes)}"
