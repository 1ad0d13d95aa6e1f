"""From a config and the facts to one plan per target."""

from dataclasses import replace

from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.model.arch import merge
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Packing, Plan, Recipe
from torchkiln.model.results import Finding, error
from torchkiln.model.target import Target
from torchkiln.plan import route
from torchkiln.plan.preflight import preflight
from torchkiln.plan.recipe import choose_recipe
from torchkiln.plan.targets import Matrix, choose_matrix
from torchkiln.plan.version import base_version, choose_version, lost_pins


def decide(config: Config, facts: Facts) -> tuple[list[Plan], list[Finding]]:
    """The plans, and all findings about them. An error among those refuses the whole matrix."""
    matrix = choose_matrix(config, facts)
    plans, findings = [], list(matrix.findings)
    for target in matrix.targets:
        plan = _plan(config, facts, matrix, target)
        plans.append(plan)
        own = [*preflight(config, facts, plan), lost_pins(plan.version, facts, target)]
        if config.build.route == "graft" and plan.recipe:
            own = [
                error(
                    "graft-impossible",
                    f"This cannot be grafted: {plan.reasons['route']}.",
                    "Leave out --route graft, and it is compiled.",
                )
            ]
        findings += [replace(finding, target=target.name) for finding in own if finding]
    if config.wheel.version and len({target.cuda for target in matrix.targets}) > 1:
        findings.append(
            error(
                "version-collision",
                "With one --wheel-version, the wheels of different variants would share a name.",
                "Build one variant at a time, or use --label.",
            )
        )
    return plans, findings


def _plan(config: Config, facts: Facts, matrix: Matrix, target: Target) -> Plan:
    obstacle = route.obstacle(config, facts, target, matrix.arch)
    archs = cuda_catalog.official_arch(base_version(config, facts), target.cuda)
    reasons = matrix.reasons | {
        "route": obstacle or "the patches change only Python files that ship, tests and docs",
        "arch": "those of the official wheel",
    }
    if obstacle and matrix.arch and target.has_cuda:
        archs, reasons["arch"] = matrix.arch, "as asked"
    elif facts.base_wheel and not obstacle:
        # The catalog knows the official wheel, not this file: claim only what smoke will check.
        cards = matrix.arch if target.has_cuda else ()
        archs = merge(max(a for a in archs if a.runs_natively_on(card)) for card in cards)
        reasons["arch"] = "what the base wheel must have, at least"
    recipe = choose_recipe(config, facts, target, archs) if obstacle else None
    packing = Packing(config.wheel.cuda_libs, config.wheel.exclude, config.wheel.glibc)
    version, tag = choose_version(config, facts, target, _contents(config, facts, recipe))
    return Plan(target, archs, version, tag, packing, recipe, reasons)


def _contents(config: Config, facts: Facts, recipe: Recipe | None) -> object:
    """What makes wheels differ, but for the Python: siblings share their version."""
    return [
        facts.source.release if facts.source.official else facts.source.commit,
        [(patch.sha256, patch.options) for patch in facts.patches],
        [(substitute.path, substitute.tree) for substitute in facts.substitutes],
        config.wheel.cuda_libs,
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
