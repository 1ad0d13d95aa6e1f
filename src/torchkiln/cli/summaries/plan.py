"""`plan`: each decision with its reason. What all targets share is shown once."""

import shlex
from collections.abc import Mapping, Sequence

from torchkiln import api
from torchkiln.cli.report import Row, Rows, Tables, listed, package_rows, source_rows
from torchkiln.model.arch import spell
from torchkiln.routes.base import Plan
from torchkiln.routes.table import REFUSAL_IDS


def show(result: api.PlanResult, with_env: bool = False) -> Tables:
    # The plan of such a target is that of a compile, which nobody asked for.
    refused = {finding.target for finding in result.findings if finding.id in REFUSAL_IDS}
    if not (targets := [target for target in result.targets if target.name not in refused]):
        return
    plans = [target.details for target in targets]
    decisions = [list(_decisions(plan)) for plan in plans]
    shared = _shared(decisions)
    yield [*source_rows(plans[0].facts), *shared]
    for target, rows in zip(targets, decisions, strict=True):
        own = [row for row in rows if row not in shared]
        env = _variables(target.env) if with_env else ()
        yield [("target", f"{target.name} on {target.platform}"), *own, *env]
        for package in target.packages:
            title = " ".join(filter(None, [package.name, package.version]))
            env = _variables(package.env) if with_env else ()
            yield [("package", title), *package_rows(package.details), *env]
    if not with_env and any(target.env for target in targets):
        yield [("env", "--show-env lists the build's variables")]


def _shared(decisions: Sequence[Sequence[Row]]) -> list[Row]:
    first, *others = decisions
    return [row for row in first if others and all(row in rows for rows in others)]


def _decisions(plan: Plan) -> Rows:
    target, why = plan.target, plan.reasons
    values = {"version": plan.version, "route": plan.route.name}
    values |= {"python": target.python, "cuda": target.cuda}
    if target.has_cuda:
        values |= {"arch": spell(plan.arch), "driver": "", "cuda-libs": plan.packing.cuda_libs}
    yield "defaults", why["era"]
    for name, value in (values | plan.route.choices).items():
        yield name, ": ".join(filter(None, [value, why.get(name, "not known")]))


def _variables(env: Mapping[str, str]) -> Rows:
    return listed("env", [f"{name}={shlex.quote(text)}" for name, text in sorted(env.items())])
