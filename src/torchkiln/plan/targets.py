"""Which cells the matrix has, and which GPUs they are for."""

from dataclasses import dataclass

from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.catalog import gpus, releases
from torchkiln.model import arch
from torchkiln.model.arch import Arch
from torchkiln.model.config import Config, is_on
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import CPU, Target, minor
from torchkiln.plan import host, route
from torchkiln.plan.container import choose_container
from torchkiln.plan.version import base_version

_THIS_MACHINE = "local"


@dataclass(frozen=True)
class Matrix:
    targets: tuple[Target, ...]
    # The architectures that the user asked for; none means the official list.
    arch: tuple[Arch, ...]
    reasons: dict[str, str]
    findings: tuple[Finding, ...]


def choose_matrix(config: Config, facts: Facts) -> Matrix:
    findings: list[Finding] = []
    archs = _asked_archs(config, facts, findings)
    series = releases.series_of(base_version(config, facts))
    platform = config.matrix.platform or facts.machine.platform
    base = facts.base_wheel
    pythons = config.matrix.python or (base.target.python if base else series.default_python,)
    reasons = {
        "python": "as asked"
        if config.matrix.python
        else "that of the base wheel"
        if base
        else f"one that PyTorch {series.minor} was released for",
        "cuda": "as asked",
    }
    cudas = config.matrix.cuda
    if not cudas:
        cuda, reasons["cuda"] = _default_cuda(config, facts, series, archs)
        target = Target(pythons[0], cuda, platform)
        can_supply = (
            route.obstacle(config, facts, target, archs) is None
            or choose_container(config, facts, cuda)
            or host.find_toolkit(config, facts.machine, cuda)
        )
        if not can_supply and not _cuda_was_asked_for(config, facts):
            findings.append(
                warning(
                    "cuda-unavailable",
                    f"No CUDA was asked for and no CUDA {cuda} toolkit was found, so the wheel is "
                    "for the CPU only.",
                    f"Start Docker or install that toolkit, and pass --cuda {cuda}.",
                )
            )
            cuda, reasons["cuda"] = CPU, "no CUDA was asked for, and none is at hand"
        cudas = (cuda,)
    if archs and cudas == (CPU,):
        findings.append(
            error(
                "arch-without-cuda",
                "GPUs or architectures were asked for, but the only target is cpu.",
                "Name a CUDA version with --cuda, or leave out --gpu and --arch.",
            )
        )
    targets = tuple(Target(python, cuda, platform) for cuda in cudas for python in pythons)
    return Matrix(targets, archs, reasons, tuple(findings))


def _asked_archs(config: Config, facts: Facts, findings: list[Finding]) -> tuple[Arch, ...]:
    archs = list(config.build.arch)
    for name in config.build.gpus:
        chips = facts.machine.gpus if name.lower() == _THIS_MACHINE else gpus.chips(name)
        if not chips:
            near = " or ".join(gpus.nearest(name))
            findings.append(
                error(
                    "gpu-unknown",
                    "nvidia-smi reports no GPU in this machine."
                    if name.lower() == _THIS_MACHINE
                    else f"The GPU {name!r} is not in the catalog.",
                    (f"Did you mean {near}? " if near else "")
                    + "You can give its compute capability with --arch instead.",
                )
            )
        archs += chips
    return arch.merge(archs)


def _cuda_was_asked_for(config: Config, facts: Facts) -> bool:
    build = config.build
    by_env = is_on(build.env.get("USE_CUDA", "0"))
    return bool(build.arch or build.gpus or build.cuda_home or by_env or facts.machine.gpus)


def _default_cuda(
    config: Config, facts: Facts, series: releases.Series, archs: tuple[Arch, ...]
) -> tuple[str, str]:
    if facts.base_wheel:
        return facts.base_wheel.target.cuda, "that of the base wheel"
    for toolkit in facts.machine.toolkits:
        if toolkit.home == config.build.cuda_home:
            return minor(toolkit.version), "that of --cuda-home"
    default = series.cudas[0]
    toolkits = cuda_catalog.toolkits()
    order = list(toolkits)
    nearest_first = sorted(order, key=lambda other: abs(order.index(other) - order.index(default)))
    for cuda in [*series.cudas, *nearest_first]:
        if all(map(toolkits[cuda].covers, archs)):
            if cuda == default:
                break
            return cuda, f"the nearest to PyTorch {series.minor}'s own that has {arch.spell(archs)}"
    return default, f"that of the official wheels of PyTorch {series.minor}"
