"""The main job: from settings to delivered wheels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from torchkiln.api import _wheels
from torchkiln.api._arguments import PathLike, Settings, as_flags, path, several, using_workspace
from torchkiln.api._finish import ChecksFailed, Delivered, finish, left_to_system
from torchkiln.api._planning import (
    UsedPatch,
    config_of,
    config_with_packages,
    plan_set,
    used_patches,
)
from torchkiln.api._targets import Attempt, attempt_each
from torchkiln.api._task import OMIT_IF_NONE, Result, task, with_partial_result
from torchkiln.extend import run as extending
from torchkiln.model.results import Artifact, Check, Compile, warning
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.routes.base import Plan
from torchkiln.routes.work import Work
from torchkiln.support import events, files
from torchkiln.support.delivery import Delivery
from torchkiln.support.errors import Failure, refusal
from torchkiln.workspace import pins


@dataclass(frozen=True)
class BuildDetails:
    delivered: tuple[Delivered, ...]
    plans: tuple[Plan, ...] = ()
    attempts: tuple[Attempt[Delivered], ...] = ()
    packages: tuple[extending.Made, ...] = ()
    # The wheel that was given to `extend`, and the NumPy that it works with.
    torch: tuple[Path, str] | None = None


@dataclass(frozen=True)
class RepackResult(Result):
    artifacts: tuple[Artifact, ...]
    compiles: tuple[Compile, ...]
    # None for a wheel that was given.
    patches: tuple[UsedPatch, ...] | None = field(metadata=OMIT_IF_NONE)
    details: BuildDetails = field(repr=False, compare=False)


@dataclass(frozen=True)
class BuildResult(RepackResult):
    checks: tuple[Check, ...]


@task
def build(
    *,
    package: Sequence[PathLike] = (),
    require_gpu: bool = False,
    no_smoke: bool = False,
    out: PathLike = "dist",
    **settings: Unpack[Settings],
) -> BuildResult:
    """From a commit and patches to tested wheels in `out`."""
    return _build("build", settings, Delivery(path(out), not no_smoke, require_gpu), package)


@task
def repack(
    *,
    wheel: PathLike | None = None,
    libs: Sequence[PathLike] = (),
    out: PathLike = "dist",
    **settings: Unpack[Settings],
) -> RepackResult:
    """A build without its smoke test. With `wheel`, makes that wheel self-contained instead."""
    if not wheel:
        if libs:
            raise refusal("usage", "--libs is for a given wheel.", "Name one with --wheel FILE.")
        return _build("repack", settings, Delivery(path(out), smoke=False), None)
    folders = list(map(path, several(libs)))
    made = _wheels.repack_given(path(wheel), folders, as_flags(settings), path(out))
    return RepackResult((made.wheel,), (), None, BuildDetails((made,)))


def _build(
    name: str, settings: Mapping[str, Any], delivery: Delivery, packages: Sequence[PathLike] | None
) -> BuildResult:
    """With None for `packages`, the config's are left out too."""
    with using_workspace(name, settings.get("offline")) as workspace:
        if packages is None:
            config = config_of(settings).model_copy(update={"packages": ()})
        else:
            config = config_with_packages(settings, packages)
        delivery.require_possible()
        planned = plan_set(config, workspace, will_build=True, will_smoke=delivery.smoke)
        plans, works, attempts = planned.plans, list[Work](), list[Attempt[Delivered]]()
        made: list[extending.Made] = []
        with with_partial_result(lambda: _result(plans, works, attempts, made)):
            planned.require_possible()
            if delivery.require_gpu and not planned.facts.machine.gpus:
                _warn_of_no_gpu()
            with files.noting_a_full_disk(workspace.root):
                works += [plan.route.start(plan, delivery.smoke) for plan in plans]
            jobs = extending.prepare(planned.packages)
            for attempt in attempt_each(plans, works, partial(finish, delivery)):
                attempts.append(attempt)
                made += _packages(attempt, works[len(attempts) - 1], jobs, delivery)
            if not all(each.wheel for each in made):
                # A branch stays at its commit for the next run. The findings are reported already.
                with pins.holding([plan.facts for plan in plans]):
                    raise Failure()
            pins.release(planned.facts)
    return _result(plans, works, attempts, made)


def _packages(
    attempt: Attempt[Delivered], work: Work, jobs: Sequence[extending.Job], delivery: Delivery
) -> Iterator[extending.Made]:
    own = [job for job in jobs if job.plan.base.target == attempt.plan.target]
    if own and attempt.product:
        torch = TorchWheel(attempt.product.wheel.path)
        yield from extending.make(own, torch, delivery, left_to_system(attempt.plan, work))


def _warn_of_no_gpu() -> None:
    message = "nvidia-smi reports no GPU here, so --require-gpu will fail after the build."
    fix = "Build without it, and run smoke --require-gpu on a machine with a card."
    events.report(warning("gpu-absent", message, fix))


def _result(
    plans: tuple[Plan, ...],
    works: Sequence[Work],
    attempts: Sequence[Attempt[Delivered]],
    made: Sequence[extending.Made],
) -> BuildResult:
    delivered = tuple(attempt.product for attempt in attempts if attempt.product)
    checks: list[Check] = []
    for attempt in attempts:
        if attempt.product:
            checks += attempt.product.checks
        elif isinstance(attempt.problem, ChecksFailed):
            checks += attempt.problem.checks
    return BuildResult(
        artifacts=(*(each.wheel for each in delivered), *(m.wheel for m in made if m.wheel)),
        compiles=tuple(work.cost for work in works if work.cost),
        patches=used_patches(plans[0].facts),
        details=BuildDetails(delivered, plans, tuple(attempts), tuple(made)),
        checks=(*checks, *(check for each in made for check in each.checks)),
    )
