"""Which cells the matrix has, and which GPUs they are for."""

from dataclasses import dataclass
from typing import NamedTuple

from torchkiln.catalog import gpus, jetson, releases
from torchkiln.model import arch
from torchkiln.model.arch import Arch
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import CPU, Target, minor, numbers
from torchkiln.model.values import is_on
from torchkiln.plan import foreign, limits, route, windows
from torchkiln.plan.builder import can_supply
from torchkiln.plan.needs import Needs, by_distance, toolkits_for
from torchkiln.plan.version import base_version


@dataclass(frozen=True)
class Matrix:
    targets: tuple[Target, ...]
    needs: Needs
    reasons: dict[str, str]
    findings: tuple[Finding, ...]


class _Drawbacks(NamedTuple):
    """Of a toolkit, the worst first."""

    is_compiled: bool
    is_absent: bool
    lacks_toolset: bool
    lacks_code: bool


def choose_matrix(config: Config, facts: Facts) -> Matrix:
    findings: list[Finding] = []
    platform = config.matrix.platform or facts.machine.platform
    cards, system = _cards(config, facts, findings), platform.partition("-")[0]
    needs = Needs(config.build.arch, cards, config.wheel.driver, system)
    pythons, cudas = config.matrix.python, config.matrix.cuda
    reasons = {"python": "as asked", "cuda": "as asked"}
    if not pythons:
        python, reasons["python"] = _default_python(config, facts)
        pythons = (python,)
    if not cudas:
        cuda, reasons["cuda"] = _default_cuda(config, facts, needs, pythons[0], platform)
        target = Target(pythons[0], cuda, platform)
        if not _is_at_hand(config, facts, needs, target) and not _cuda_was_asked_for(config, facts):
            findings.append(
                warning(
                    "cuda-unavailable",
                    f"No CUDA was asked for and no builder has CUDA {cuda}, so the wheel is for "
                    "the CPU only.",
                    f"{'Start Docker or install' if system == 'linux' else 'Install'} that "
                    f"toolkit, and pass --cuda {cuda}.",
                )
            )
            cuda, reasons["cuda"] = CPU, "no CUDA was asked for, and none is at hand"
        cudas = (cuda,)
    if needs.asked and cudas == (CPU,):
        findings.append(
            error(
                "arch-without-cuda",
                "GPUs or architectures were asked for, but the only target is cpu.",
                "Name a CUDA version with --cuda, or leave out --gpu and --arch.",
            )
        )
    targets = tuple(Target(python, cuda, platform) for cuda in cudas for python in pythons)
    return Matrix(targets, needs, reasons, tuple(findings))


def _cards(config: Config, facts: Facts, findings: list[Finding]) -> tuple[Arch, ...]:
    cards: list[Arch] = []
    for name in config.build.gpus:
        is_local = name.lower() == foreign.THIS_MACHINE
        chips = facts.machine.gpus if is_local else gpus.chips(name)
        if not chips:
            near = "" if is_local else " or ".join(gpus.nearest(name))
            findings.append(
                error(
                    "gpu-unknown",
                    "nvidia-smi reports no GPU in this machine."
                    if is_local
                    else f"The GPU {name!r} is not in the catalog.",
                    (f"Did you mean {near}? " if near else "")
                    + "You can give its compute capability with --arch instead.",
                )
            )
        cards += chips
    return arch.merge(cards)


def _default_python(config: Config, facts: Facts) -> tuple[str, str]:
    if facts.base_wheel:
        return facts.base_wheel.target.python, "that of the base wheel"
    series, allowed = releases.series_of(base_version(config, facts)), limits.of_tree(config, facts)
    board = jetson.jetpack(facts.machine.l4t)
    if board and board.python in series.pythons:
        return board.python, f"that of JetPack {board.name}"
    if floor := allowed.broken("python", series.default_python):
        return minor(floor.range.lstrip(">=")), f"the oldest that the tree takes, by {floor.source}"
    return series.default_python, f"one that PyTorch {series.minor} was released for"


def _cuda_was_asked_for(config: Config, facts: Facts) -> bool:
    build, machine = config.build, facts.machine
    by_flags = build.arch or build.gpus or build.cuda_home or config.wheel.cuda_libs == "static"
    return bool(by_flags or is_on(build.env.get("USE_CUDA", "0")) or machine.gpus or machine.l4t)


def _is_at_hand(config: Config, facts: Facts, needs: Needs, target: Target) -> bool:
    return not route.obstacle(config, facts, target, needs.asked) or can_supply(
        config, facts, target
    )


def _default_cuda(
    config: Config, facts: Facts, needs: Needs, python: str, platform: str
) -> tuple[str, str]:
    if facts.base_wheel:
        return facts.base_wheel.target.cuda, "that of the base wheel"
    for toolkit in facts.machine.toolkits:
        if toolkit.home == config.build.cuda_home:
            return minor(toolkit.version), "that of --cuda-home"
    if board := jetson.jetpack(facts.machine.l4t):
        return board.cuda, f"that of JetPack {board.name}"
    version, allowed = base_version(config, facts), limits.of_tree(config, facts)
    is_usual = needs.system == "windows" or releases.has_cuda_wheels(version, platform)
    if not is_usual and not _cuda_was_asked_for(config, facts):
        return CPU, f"the official wheels for {platform} have no CUDA"
    series = releases.series_of(version)
    usual = series.cudas[0]
    # If nothing meets the needs, preflight says so of a toolkit that at least the tree takes.
    fitting = (
        toolkits_for(needs, allowed, version, usual)
        or toolkits_for(needs, allowed.certain, version, usual)
        or toolkits_for(Needs(), allowed, version, usual)[:1]
        or [usual]
    )

    def drawbacks(cuda: str) -> _Drawbacks:
        target = Target(python, cuda, platform)
        is_grafted = not route.obstacle(config, facts, target, needs.asked)
        has_own_code = is_grafted or needs.archs(cuda, allowed) == needs.asked
        needs_toolset = needs.system == "windows" and not is_grafted
        return _Drawbacks(
            not is_grafted,
            not _is_at_hand(config, facts, needs, target),
            needs_toolset and not windows.find_toolset(config, facts, cuda),
            not has_own_code,
        )

    cuda = min(fitting, key=drawbacks)
    if drawbacks(cuda).is_absent and _cuda_was_asked_for(config, facts):
        # It may not become cpu, so a toolkit that was never official is better than none.
        others = (other for other in by_distance(usual) if needs.are_met(other, allowed))
        at_hand = [other for other in others if not drawbacks(other).is_absent]
        cuda = min(at_hand, key=lambda other: drawbacks(other).lacks_toolset, default=cuda)
    if cuda == usual:
        return cuda, f"that of the official wheels of PyTorch {series.minor}"
    if allowed.broken("cuda", usual):
        virtue = "the tree takes"
    elif needs.driver and usual not in fitting and numbers(cuda) < numbers(usual):
        virtue = f"runs on driver {needs.driver}" + " and has these GPUs" * bool(needs.asked)
    elif usual not in fitting or drawbacks(usual).lacks_code > drawbacks(cuda).lacks_code:
        virtue = f"has {arch.spell(needs.asked)}"
    elif drawbacks(usual).lacks_toolset > drawbacks(cuda).lacks_toolset:
        virtue = "accepts an installed MSVC toolset"
    else:
        virtue = "is at hand"
    return cuda, f"the nearest to PyTorch {series.minor}'s {usual} that {virtue}"
