"""Runs all checks on all plans. Every problem is reported, not only the first."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchkiln.catalog import gpus, releases
from torchkiln.model.arch import spell
from torchkiln.model.config import AUTO, LOCAL_GPU, Config
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding, error, warning
from torchkiln.packages.torch.needs import chips_of, needs_of
from torchkiln.plan.decide import Decided
from torchkiln.plan.preflight.gpu import GpuChecks
from torchkiln.plan.preflight.matrix import matrix_checks
from torchkiln.plan.preflight.platform import impossible_cuda, linux_only_settings
from torchkiln.plan.version import lost_pins
from torchkiln.routes.base import Plan
from torchkiln.routes.table import REFUSAL_IDS, ROUTES

_ABOUT_CARDS = (
    *("arch-not-in-toolkit", "arch-not-in-tree", "library-drops-gpu", "jetson-mismatch"),
    *REFUSAL_IDS,
)


def preflight(parts: Sequence[Decided], will_build: bool) -> list[Finding]:
    """An error among these refuses the whole matrix."""
    findings: list[Finding] = []
    for part in parts:
        findings += [*part.warnings, *_request_checks(part)]
        for plan in part.plans:
            own = _plan_checks(part.request.config, plan, will_build)
            own = (_naming_cards(finding, part) for finding in own)
            findings += [replace(finding, target=plan.target.name) for finding in own]
    return [*findings, *matrix_checks([plan for part in parts for plan in part.plans])]


def _naming_cards(finding: Finding, part: Decided) -> Finding:
    """Checks speak of compute capabilities, and the user typed a card."""
    if finding.id not in _ABOUT_CARDS:
        return finding
    config, facts = part.request.config, part.request.facts
    named = set(re.findall(r"(?<!CUDA )\b\d+\.\d\b", finding.message))
    cards = [
        f"--gpu {shlex.quote(name)} is compute {spell(chips)}."
        for name in config.build.gpus
        if named & set(map(str, chips := chips_of(name, facts)))
    ]
    return replace(finding, message=" ".join([finding.message, *cards]))


def _request_checks(part: Decided) -> Iterator[Finding]:
    config, facts = part.request.config, part.request.facts
    yield from unknown_gpus(config, facts)
    if needs_of(config, facts).asked and not any(plan.target.has_cuda for plan in part.plans):
        yield error(
            "arch-without-cuda",
            "GPUs or architectures were asked for, but the only target is cpu.",
            "Name a CUDA version with --cuda, or leave out --gpu and --arch.",
        )
    if releases.is_newer_than_catalog(version := part.plans[0].base_version):
        yield warning(
            "release-unknown",
            f"PyTorch {version} is newer than the catalog. It is built from what its tree says, "
            f"with the defaults of {releases.series_of(version).minor}, and the wheel will not "
            "require Triton.",
            "Check the plan's Python, CUDA and architectures, or update torchkiln.",
        )


def unknown_gpus(config: Config, facts: Facts) -> Iterator[Finding]:
    return (_unknown_gpu(name) for name in config.build.gpus if not chips_of(name, facts))


def _unknown_gpu(name: str) -> Finding:
    fix = "You can give its compute capability with --arch instead."
    if name.lower() == LOCAL_GPU:
        return error("gpu-unknown", "nvidia-smi reports no GPU in this machine.", fix)
    if near := " or ".join(gpus.nearest(name)):
        fix = f"Did you mean {near}? {fix}"
    return error("gpu-unknown", f"The GPU {name!r} is not in the catalog.", fix)


def _plan_checks(config: Config, plan: Plan, will_build: bool) -> Iterator[Finding]:
    asked, target = config.build.route, plan.target
    if asked not in (AUTO, plan.route.name):
        message = f"--route {asked} cannot serve this: {plan.reasons['route']}."
        fix = f"Leave out --route {asked}, and it is compiled."
        yield error(ROUTES[asked].refusal_id, message, fix)
        return
    if refusal := impossible_cuda(plan.facts, target):
        yield refusal
        return
    if target.system != "linux":
        yield from linux_only_settings(config, plan)
    yield from plan.route.checks(config, plan, will_build)
    if asked == AUTO:
        yield from filter(
            None, (each.offer(config, plan.facts, target) for each in ROUTES.values())
        )
    if target.has_cuda:
        yield from GpuChecks(config, plan).run()
    if lost := lost_pins(plan.version, plan.facts, target):
        yield lost
