"""`plan`. It is apart from `build`, whose imports take longer than a plan does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Unpack

from torchkiln.api._arguments import PathLike, Settings, path, using_workspace
from torchkiln.api._planning import UsedPatch, config_with_packages, plan_set, used_patches
from torchkiln.api._task import Result, task, with_partial_result
from torchkiln.routes.base import Plan
from torchkiln.support.delivery import Delivery
from torchkiln.support.secrets import mask_env

if TYPE_CHECKING:
    from torchkiln.extend.plan import PackagePlan


@dataclass(frozen=True)
class PlannedPackage:
    name: str
    # None if only its build will tell.
    version: str | None
    route: str
    builder: str | None
    arch: tuple[str, ...]
    env: dict[str, str]
    details: "PackagePlan" = field(repr=False, compare=False)


@dataclass(frozen=True)
class PlannedTarget:
    name: str
    python: str
    cuda: str
    arch: tuple[str, ...]
    platform: str
    route: str
    builder: str | None
    version: str
    env: dict[str, str]
    build_requires: tuple[str, ...]
    reasons: dict[str, str]
    packages: tuple[PlannedPackage, ...]
    details: Plan = field(repr=False, compare=False)


@dataclass(frozen=True)
class PlanResult(Result):
    targets: tuple[PlannedTarget, ...]
    patches: tuple[UsedPatch, ...]


@task
def plan(
    *,
    package: Sequence[PathLike] = (),
    require_gpu: bool = False,
    no_smoke: bool = False,
    out: PathLike = "dist",
    **settings: Unpack[Settings],
) -> PlanResult:
    """What `build` would do with the same arguments, and why."""
    with using_workspace("plan", settings.get("offline")) as workspace:
        config = config_with_packages(settings, package)
        Delivery(path(out), not no_smoke, require_gpu).require_possible()
        planned = plan_set(config, workspace, will_build=False, will_smoke=not no_smoke)
    targets = tuple(_target(each, planned.packages) for each in planned.plans)
    result = PlanResult(targets, used_patches(planned.facts))
    with with_partial_result(lambda: result):
        planned.require_possible()
    return result


def _target(plan: Plan, packages: Sequence["PackagePlan"]) -> PlannedTarget:
    target, tooling = plan.target, plan.route.tooling
    return PlannedTarget(
        name=target.name,
        python=target.python,
        cuda=target.cuda,
        arch=tuple(map(str, plan.arch)),
        platform=target.platform,
        route=plan.route.name,
        builder=tooling.builder,
        version=plan.version,
        env=mask_env(tooling.env),
        build_requires=tooling.build_requires,
        reasons=dict(plan.reasons),
        packages=tuple(_package(each) for each in packages if each.base.target == target),
        details=plan,
    )


def _package(plan: "PackagePlan") -> PlannedPackage:
    recipe = plan.tools.recipe if plan.tools else None
    return PlannedPackage(
        name=plan.name,
        version=plan.version,
        route=plan.route,
        builder=recipe.builder.name if recipe else None,
        arch=tuple(map(str, plan.arch)),
        env=mask_env(recipe.env) if recipe else {},
        details=plan,
    )
