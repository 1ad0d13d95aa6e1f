"""Runs a compile's checks, and those of its builder."""

from collections.abc import Iterator
from dataclasses import replace

from torchkiln.builders.base import Recipe
from torchkiln.catalog import build as catalog
from torchkiln.model.config import AUTO, Config
from torchkiln.model.results import Finding, error, warning
from torchkiln.routes.base import Plan
from torchkiln.routes.compile.checks.cuda import architectures, cuda_checks
from torchkiln.routes.compile.checks.env import env_checks
from torchkiln.routes.compile.checks.machine import cannot_compile, machine_checks
from torchkiln.routes.compile.checks.platform import platform_checks
from torchkiln.routes.compile.checks.tree import tree_checks


def check_compile(
    config: Config, plan: Plan, recipe: Recipe, will_build: bool
) -> Iterator[Finding]:
    target = plan.target
    if target.system != "linux":
        yield from platform_checks(config, plan, recipe)
    if target.has_cuda:
        yield from cuda_checks(config, plan, recipe)
    if "USE_MKL" in recipe.features and target.cpu != "x86_64":
        message = f"MKL exists only for x86_64, and the target is {target.cpu}."
        fix = f"Use --env BLAS={catalog.blas(plan.base_version, target.platform)}."
        yield error("library-wrong-cpu", message, fix)
    if plan.facts.base_wheel:
        yield warning("base-wheel-unused", "The base wheel is not used: this target is compiled.")
    yield from tree_checks(config, plan, recipe)
    yield from env_checks(config, plan.facts, target)
    yield from machine_checks(plan, recipe, will_build)
    yield from _builder_checks(config, plan, recipe, will_build)


def check_tools(config: Config, plan: Plan, recipe: Recipe, will_build: bool) -> Iterator[Finding]:
    """Those that hold for anything that is compiled with this recipe, and not for torch alone."""
    if plan.facts.is_foreign(plan.target):
        yield cannot_compile(plan.facts, plan.target, will_build)
    if plan.target.has_cuda:
        yield from architectures(config, plan, recipe)
    yield from _builder_checks(config, plan, recipe, will_build)


def _builder_checks(
    config: Config, plan: Plan, recipe: Recipe, will_build: bool
) -> Iterator[Finding]:
    builder, facts, reason = recipe.builder, plan.facts, plan.reasons["builder"]
    if config.build.image and not builder.takes_image:
        message = f"The {builder.name} builder uses no image."
        yield error("flags-conflict", message, "Give only one of them.")
    if config.build.builder == AUTO and (why := facts.ruled_out.get((builder.name, None))):
        message = f"No builder is left: {reason}; not {builder.name}, since {why}."
        yield error("toolchain-unavailable", message, "Name one with --builder.")
        return
    findings = list(builder.checks(config, facts, recipe))
    if down := facts.builders_down.get(builder.name):
        findings.append(down if will_build else replace(down, severity="warning"))
    for finding in findings:
        if finding.id == "cuda-toolkit-missing":
            # The user may wonder why no builder that brings a toolkit was chosen.
            why_this = f"the builder is {builder.name}: {reason}"
            yield replace(finding, evidence=(*finding.evidence, why_this))
        else:
            yield finding
