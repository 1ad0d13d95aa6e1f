"""The main job: from a config to tested wheels, or as far as a stage task asks."""

from dataclasses import replace

from torchkiln.catalog.build import numpy_requirement
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan
from torchkiln.model.results import Check, Finding, warning
from torchkiln.model.workspace import Workspace
from torchkiln.plan.version import base_version
from torchkiln.support import events
from torchkiln.support.errors import Failure, KilnError, refusal
from torchkiln.verify.smoke import CHECKS, Trial
from torchkiln.wheels.torch_wheel import reading_wheels
from torchkiln.workflows import finish, pins, planning, settings
from torchkiln.workflows.compile_route import CompileRoute
from torchkiln.workflows.delivery import Delivery
from torchkiln.workflows.diagnosis import with_causes
from torchkiln.workflows.graft_route import GraftRoute
from torchkiln.workflows.result import Result
from torchkiln.workflows.route import Route


def build(config: Config, workspace: Workspace, delivery: Delivery, result: Result) -> None:
    delivery.require_possible()
    facts = planning.plan(config, workspace, result, will_build=True)
    if delivery.require_gpu and not facts.machine.gpus:
        message = "nvidia-smi reports no GPU here, so --require-gpu will fail after the build."
        fix = "Build without it, and run smoke --require-gpu on a machine with a card."
        events.report(warning("gpu-absent", message, fix))
    routes = [_route(config, facts, plan, delivery.smoke) for plan in result.plans]
    # Whatever can refuse a target does so before the first compile.
    keys = []
    for plan, route in zip(result.plans, routes, strict=True):
        with events.concerning(plan.target.name), reading_wheels():
            keys.append(route.check())
    problems: list[KilnError] = []
    with pins.holding(config, facts):
        for plan, route, key in zip(result.plans, routes, keys, strict=True):
            try:
                with events.concerning(plan.target.name), reading_wheels():
                    _finish(config, facts, plan, route, key, delivery, result)
            except KilnError as problem:
                problems.append(problem)
                with events.concerning(plan.target.name):
                    events.report(*with_causes(problem.findings))
        if problems:
            # Their findings are reported already. After a compile, nothing counts as refused.
            is_lone_graft = len(routes) == 1 and not result.plans[0].recipe
            raise type(problems[0])() if is_lone_graft else Failure()
    pins.release(config, facts)


def prepare_builders(config: Config, workspace: Workspace, result: Result) -> None:
    for plan, route in _compile_routes(config, workspace, result):
        assert plan.recipe
        route.builder.prepare()
        result.outputs[plan.target.name] = str(plan.recipe.environment)


def open_shell(config: Config, workspace: Workspace, result: Result) -> None:
    if max(len(config.matrix.python), len(config.matrix.cuda)) > 1:
        raise refusal("usage", "A shell is for one target.", "Give one --python and one --cuda.")
    [(plan, route)] = _compile_routes(config, workspace, result)
    assert plan.recipe
    command = " ".join(["python", *plan.recipe.command, "dist"])
    events.step("shell", f"`{command}` builds. The next build discards edits: save them as a patch")
    route.open_shell()


def compile_only(config: Config, workspace: Workspace, result: Result) -> None:
    routes = _compile_routes(config, workspace, result)
    for _, route in routes:
        route.check()
    assert result.facts
    failures: list[Finding] = []
    # The pin stays afterwards: these wheels are not delivered yet.
    with pins.holding(config, result.facts):
        for plan, route in routes:
            try:
                result.outputs[plan.target.name] = str(route.raw_wheel())
            except Failure as problem:
                failures += [replace(each, target=plan.target.name) for each in problem.findings]
        if failures:
            raise Failure(*failures)


def _compile_routes(
    config: Config, workspace: Workspace, result: Result
) -> list[tuple[Plan, CompileRoute]]:
    if config.build.route == "graft":
        message = "A graft needs no builder and compiles nothing."
        raise refusal("flags-conflict", message, "Use the task build, or leave out --route graft.")
    config = settings.compiling(config)
    facts = planning.plan(config, workspace, result, will_build=True)
    return [(p, CompileRoute(config, facts, p, p.recipe)) for p in result.plans if p.recipe]


def _route(config: Config, facts: Facts, plan: Plan, will_smoke: bool) -> Route:
    if plan.recipe:
        return CompileRoute(config, facts, plan, plan.recipe)
    return GraftRoute(facts, plan, will_smoke)


def _finish(
    config: Config,
    facts: Facts,
    plan: Plan,
    route: Route,
    key: str,
    delivery: Delivery,
    result: Result,
) -> None:
    wheel = finish.repacked(route, key, facts, plan)
    if not delivery.smoke:
        message = f"{wheel.path.name} was not smoke-tested."
        fix = "Run smoke --wheel on it, on a machine that it is for."
        events.report(warning("wheel-unverified", message, fix))
        reason = "smoke was not run"
        result.checks += [
            Check(name, "skipped", reason, wheel.target, str(wheel.path)) for name in CHECKS
        ]
    else:
        leaves_out = plan.packing.cuda_libs == "system" or plan.packing.exclude
        folders = tuple(route.library_folders()) if leaves_out else ()
        finish.smoked(
            wheel,
            Trial(plan.arch, delivery.require_gpu, facts.machine.gpus, folders, config.test),
            facts,
            result,
        )
    finish.deliver(wheel, numpy_requirement(base_version(config, facts)), delivery.out, result)
