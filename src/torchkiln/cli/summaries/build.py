"""`build`, `repack` and `compile`: what was made, what was checked, and what it took."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from torchkiln import api
from torchkiln.api._finish import Delivered
from torchkiln.api._targets import Attempt
from torchkiln.cli.console import duration, size
from torchkiln.cli.report import (
    Row,
    Rows,
    Tables,
    listed,
    package_rows,
    short_path,
    skipped,
    source_rows,
)
from torchkiln.extend.run import Made
from torchkiln.model.results import Compile, Hits
from torchkiln.routes.base import Plan

# A Python before 3.8 comes with a pip that knows only manylinux1, 2010 and 2014.
_UNKNOWN_TO_ITS_OWN_PIP = re.compile(r"-cp(27|3[5-7])-\w+-manylinux_\w+\.whl$")


def show(result: api.RepackResult) -> Tables:
    details = result.details
    plans = {plan.target.name: plan for plan in details.plans}
    if plans and details.delivered:
        yield source_rows(details.plans[0].facts)
    for each in details.delivered:
        packages = [m for m in details.packages if m.plan.base.target.name == each.wheel.target]
        yield _wheel(each, plans.get(each.wheel.target))
        yield from _set(each.wheel.path, each.numpy, packages)
    if details.torch and result.artifacts:
        yield from _set(*details.torch, details.packages)
    wheels = {each.wheel.target: each.wheel.path.name for each in details.delivered}
    yield _costs(details.plans, details.attempts, result.compiles, wheels)
    if result.ok and details.delivered:
        yield listed("next", list(_next_commands(details.delivered)))


def compile(result: api.CompileResult) -> Tables:
    details = result.details
    if result.outputs:
        yield source_rows(details.plans[0].facts)
        yield result.outputs.items()
    yield _costs(details.plans, details.attempts, result.compiles, {})


def _wheel(delivered: Delivered, plan: Plan | None) -> Rows:
    yield _file(delivered.wheel.path)
    if plan:
        yield "route", f"{plan.route.name}: {plan.reasons['route']}"
        if plan.route.summary_note:
            yield "", plan.route.summary_note
    yield from _checks(delivered.checks)


def _set(torch: Path, numpy: str, packages: Sequence[Made]) -> Tables:
    """One line installs them all, so that pip cannot put another torch in."""
    paths = [torch]
    for each in packages:
        if each.wheel:
            paths.append(each.wheel.path)
            yield [_file(each.wheel.path), *package_rows(each.plan), *_checks(each.checks)]
    yield [("install", _install_command(paths, numpy))]


def _next_commands(delivered: Sequence[Delivered]) -> Iterator[str]:
    first = delivered[0].wheel.path
    for each in delivered:
        smoke = shlex.join(["torchkiln", "smoke", "--wheel", short_path(each.wheel.path)])
        passed = [check.id for check in each.checks if check.status == "passed"]
        if not passed:
            yield f"To test it: {smoke}"
        elif "-cu" in each.wheel.target and not any(id.startswith("cuda-") for id in passed):
            yield f"On a machine with a GPU: {smoke} --require-gpu"
    validate = shlex.join(["torchkiln", "validate", "--wheels", short_path(first.parent)])
    yield f"Before you pass it on: {validate}"


def _file(path: Path) -> Row:
    return "wheel", f"{short_path(path)} ({size(path.stat().st_size)})"


def _checks(checks: Sequence[api.Check]) -> Rows:
    if passed := [check.id for check in checks if check.status == "passed"]:
        yield "passed", ", ".join(passed)
        yield from listed("skipped", skipped(checks))
    elif checks:
        yield "skipped", f"all checks: {checks[0].reason}"


def _install_command(wheels: Sequence[Path], numpy: str) -> str:
    # Without NumPy, importing torch warns.
    command = shlex.join(["pip", "install", *map(short_path, wheels), numpy])
    if any(_UNKNOWN_TO_ITS_OWN_PIP.search(wheel.name) for wheel in wheels):
        return f"pip install 'pip>=20.3' && {command}"
    return command


def _costs(
    plans: Sequence[Plan],
    attempts: Sequence[Attempt[Any]],
    compiles: Sequence[Compile],
    wheels: dict[str, str],
) -> Rows:
    if len(plans) == 1:
        yield from _cost(compiles)
    elif attempts:
        yield from _matrix(plans, attempts, compiles, wheels)


def _cost(compiles: Sequence[Compile]) -> Rows:
    for each in compiles:
        yield "compile", duration(each.seconds)
        for language, counts in (("C++", each.cpp), ("CUDA", each.cuda)):
            if counts.hits or counts.misses:
                remote = f", {counts.remote} from the team's" if counts.remote else ""
                yield f"{language} cache", f"{_share(counts)} hits{remote}"
        if each.on_farm:
            yield "farm", f"{each.on_farm} compiler runs"


def _share(counts: Hits) -> str:
    total = counts.hits + counts.misses
    return f"{counts.hits}/{total}" if total else "-"


def _matrix(
    plans: Sequence[Plan],
    attempts: Sequence[Attempt[Any]],
    compiles: Sequence[Compile],
    wheels: dict[str, str],
) -> Rows:
    hits = {each.target: [_share(each.cpp), _share(each.cuda)] for each in compiles}
    rows = [["target", "result", "route", "time", "C++ hits", "CUDA hits", "wheel, or cause"]]
    for plan, attempt in zip_longest(plans, attempts):
        name = plan.target.name
        outcome, time, note = "unfinished", "-", ""
        if attempt:
            outcome, time = "failed" if attempt.problem else "done", duration(attempt.seconds)
            note = attempt.cause or wheels.get(name, "")
        rows.append([name, outcome, plan.route.name, time, *hits.get(name, ["-", "-"]), note])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield row[0], "  ".join(map(str.ljust, row[1:], widths[1:])).rstrip()
