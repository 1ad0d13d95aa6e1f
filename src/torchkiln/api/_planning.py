"""The way from settings to plans, which every task that builds takes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchkiln.api._arguments import PathLike, as_flags, several
from torchkiln.config.load import load_config
from torchkiln.config.packages import with_packages
from torchkiln.facts.gather import gather_facts
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding, has_error
from torchkiln.model.workspace import Workspace
from torchkiln.plan.decide import Decided, make_plans
from torchkiln.plan.preflight.run import preflight
from torchkiln.routes.base import Fallback, Plan
from torchkiln.support import events, offline
from torchkiln.support.errors import Refusal
from torchkiln.workspace import location

if TYPE_CHECKING:
    from torchkiln.extend.plan import PackagePlan


@dataclass(frozen=True)
class UsedPatch:
    path: str
    sha256: str


@dataclass(frozen=True)
class Planned:
    plans: tuple[Plan, ...]
    findings: tuple[Finding, ...]
    # The config of each plan.
    configs: tuple[Config, ...] = ()
    packages: tuple["PackagePlan", ...] = ()

    @property
    def facts(self) -> Facts:
        """Their source and patches are the same for all targets."""
        return self.plans[0].facts

    def require_possible(self) -> None:
        if has_error(self.findings):
            raise Refusal(*self.findings)
        events.report(*self.findings)


def used_patches(facts: Facts) -> tuple[UsedPatch, ...]:
    return tuple(UsedPatch(patch.name, patch.sha256) for patch in facts.patches)


def config_of(settings: Mapping[str, Any]) -> Config:
    flags = as_flags(settings)
    config = load_config(flags, Path.cwd())
    if config.source.url or config.source.dirty:
        # Late, here and below: it takes longer to import than a plan takes to make.
        from torchkiln.facts.checkout import as_it_stands

        config = as_it_stands(config, flags, location.workspace())
    if not (folder := offline.being_read()):
        return config
    from torchkiln.offline.fetching import as_fetched

    return as_fetched(config, folder)


def plan_targets(
    config: Config,
    workspace: Workspace,
    *,
    will_build: bool,
    will_smoke: bool = False,
    shared_tree: str | None = None,
) -> Planned:
    """Gathers the facts, plans, and runs preflight. Two facts take minutes to find, so a build
    looks for them only once preflight has passed, and then goes round again: the tree of a
    release, and whether a builder's tools can still be downloaded."""
    requests, fallback = gather_facts(config, workspace, shared_tree=shared_tree), None
    while True:
        parts = make_plans(requests)
        plans = tuple(plan for part in parts for plan in part.plans)
        findings = [*preflight(parts, will_build), *_misfits(plans)]
        configs = tuple(part.request.config for part in parts for _ in part.plans)
        if not has_error(findings):
            findings += _offline_problems(plans, will_smoke)
        if fallback and has_error(findings):
            return Planned(plans, fallback.errors, configs)
        if fallback:
            events.report(fallback.warning)
        if has_error(findings) or not will_build:
            return Planned(plans, tuple(findings), configs)
        if any(plan.route.needs_clone and not plan.facts.source.mirror for plan in plans):
            requests = gather_facts(config, workspace, must_clone=True, shared_tree=shared_tree)
        elif found := _first_fallback(parts):
            number, fallback = found
            requests[number] = replace(requests[number], facts=fallback.facts)
        else:
            return Planned(plans, tuple(findings), configs)


def config_with_packages(settings: Mapping[str, Any], given: Sequence[PathLike]) -> Config:
    return with_packages(config_of(settings), list(map(os.fspath, several(given))), Path.cwd())


def plan_set(
    config: Config, workspace: Workspace, *, will_build: bool, will_smoke: bool = False
) -> Planned:
    """torch, and the config's packages for each of its targets."""
    planned = plan_targets(config, workspace, will_build=will_build, will_smoke=will_smoke)
    if not config.packages:
        return planned
    from torchkiln.extend import base, supplies
    from torchkiln.extend.plan import plan_packages

    bases = list(map(base.of_plan, planned.configs, planned.plans))
    # Nothing is cloned for a build that is refused anyway.
    packages = plan_packages(bases, will_build and not has_error(planned.findings))
    findings = [*planned.findings, *packages.findings]
    if folder := offline.being_read():
        findings += supplies.lacking(folder, packages.plans, will_smoke)
    return replace(planned, findings=tuple(findings), packages=packages.plans)


def _misfits(plans: Sequence[Plan]) -> list[Finding]:
    one_per_route = {plan.route.name: plan for plan in plans}.values()
    return [finding for plan in one_per_route for finding in plan.route.try_patches(plan)]


def _offline_problems(plans: Sequence[Plan], will_smoke: bool) -> list[Finding]:
    if not (folder := offline.being_read()):
        return []
    from torchkiln.offline.fetching import check_folder

    return check_folder(folder, plans, will_smoke)


def _first_fallback(parts: Sequence[Decided]) -> tuple[int, Fallback] | None:
    for number, part in enumerate(parts):
        for plan in part.plans:
            with events.concerning(plan.target.name):
                if fallback := plan.route.get_tools(plan):
                    return number, fallback
    return None
