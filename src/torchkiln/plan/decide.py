"""From a config and the facts to one plan per target."""

from dataclasses import replace

from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.catalog import jetson, releases
from torchkiln.model.arch import Arch, merge
from torchkiln.model.config import Config, CudaLibs
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Packing, Plan, Recipe
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import Target
from torchkiln.plan import foreign, limits, reasons, route
from torchkiln.plan.needs import Needs
from torchkiln.plan.preflight import preflight
from torchkiln.plan.recipe import choose_recipe
from torchkiln.plan.targets import Matrix, choose_matrix
from torchkiln.plan.version import base_version, choose_version, lost_pins


def decide(
    config: Config, facts: Facts, will_build: bool = False
) -> tuple[list[Plan], list[Finding]]:
    """The plans, and all findings about them. An error among those refuses the whole matrix."""
    if foreign.is_foreign(config, facts):
        facts = foreign.without_this_machine(config, facts)
    matrix = choose_matrix(config, facts)
    plans, findings = [], list(matrix.findings)
    for target in matrix.targets:
        plan = _plan(config, facts, matrix, target)
        plans.append(plan)
        own = [
            *preflight(config, facts, plan, matrix.needs, will_build),
            lost_pins(plan.version, facts, target),
        ]
        if config.build.route == "graft" and plan.recipe:
            own = [
                error(
                    "graft-impossible",
                    f"This cannot be grafted: {plan.reasons['route']}.",
                    "Leave out --route graft, and it is compiled.",
                )
            ]
        findings += [replace(finding, target=target.name) for finding in own if finding]
    if releases.is_newer_than_catalog(version := base_version(config, facts)):
        findings.append(
            warning(
                "release-unknown",
                f"PyTorch {version} is newer than the catalog. It is built from what its tree "
                f"says, with the defaults of {releases.series_of(version).minor}, and the wheel "
                "will not require Triton.",
                "Check the plan's Python, CUDA and architectures, or update torchkiln.",
            )
        )
    return plans, findings


def _plan(config: Config, facts: Facts, matrix: Matrix, target: Target) -> Plan:
    obstacle = route.obstacle(config, facts, target, matrix.needs.asked)
    why = matrix.reasons | reasons.of_target(config, facts)
    why["route"] = obstacle or "the patches change only Python files that ship, tests and docs"
    archs, why["arch"] = _archs(config, facts, matrix.needs, target, bool(obstacle))
    if driver := reasons.of_driver(facts, target, matrix.needs.asked):
        why["driver"] = driver
    recipe = choose_recipe(config, facts, target, archs) if obstacle else None
    if recipe:
        why |= reasons.of_compile(config, facts, target) | {"builder": recipe.reason}
    cuda_libs, why["cuda-libs"] = _cuda_libs(config, facts)
    packing = Packing(cuda_libs, config.wheel.exclude, config.wheel.glibc)
    version, tag = choose_version(config, facts, target, _contents(config, facts, recipe))
    return Plan(target, archs, version, tag, packing, recipe, why)


def _archs(
    config: Config, facts: Facts, needs: Needs, target: Target, is_compiled: bool
) -> tuple[tuple[Arch, ...], str]:
    if not target.has_cuda:
        return (), "the target is cpu"
    official = cuda_catalog.official_arch(base_version(config, facts), target.cuda, target.platform)
    if not is_compiled and facts.base_wheel:
        # The catalog knows the official wheel, not this file: claim only what smoke will check.
        archs = merge(max(a for a in official if a.runs_natively_on(card)) for card in needs.asked)
        return archs, "what the base wheel must have, at least"
    allowed = limits.of_tree(config, facts)
    if is_compiled and needs.asked:
        archs = needs.archs(target.cuda, allowed)
        is_exact = archs == needs.asked
        return (
            archs,
            "as asked" if is_exact else "the newest of this build that the cards run natively",
        )
    if is_compiled and (board := jetson.jetpack(facts.machine.l4t)):
        if own := tuple(chip for chip in board.arch if chip in facts.machine.gpus):
            return own, "that of this board"
        return board.arch, f"the boards of JetPack {board.name}"
    taken = tuple(arch for arch in official if not (is_compiled and allowed.broken_by(arch)))
    if taken and taken != official:
        return taken, "those of the official wheel that this tree can be built for"
    return official, "those of the official wheel"


def _cuda_libs(config: Config, facts: Facts) -> tuple[CudaLibs, str]:
    if "cuda_libs" in config.wheel.model_fields_set:
        return config.wheel.cuda_libs, "as asked"
    if facts.machine.l4t:
        return "system", "a Jetson has JetPack's"
    return config.wheel.cuda_libs, "the wheel then needs only a driver"


def _contents(config: Config, facts: Facts, recipe: Recipe | None) -> object:
    """What makes wheels differ, but for the Python: siblings share their version."""
    return [
        facts.source.release if facts.source.official else facts.source.commit,
        [(patch.sha256, patch.options) for patch in facts.patches],
        [(substitute.path, substitute.tree) for substitute in facts.substitutes],
        _cuda_libs(config, facts)[0],
        sorted(config.wheel.exclude),
        [
            recipe.builder,
            recipe.toolchain,
            recipe.settings,
            config.source.skip_submodules,
            *(config.docker.packages if recipe.container else ()),
        ]
        if recipe
        else facts.base_wheel and facts.base_wheel.identity,
    ]
