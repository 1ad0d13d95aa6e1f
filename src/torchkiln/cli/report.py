"""What a task prints at its end: one JSON object, or a short summary."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from torchkiln.cli.console import duration, size
from torchkiln.model.arch import spell
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan
from torchkiln.model.results import Artifact, Check, Compile, Finding, Hits
from torchkiln.support.secrets import mask, mask_env
from torchkiln.workflows.result import Result

SCHEMA = 1
Rows = Iterator[tuple[str, str]]


def as_json(task: str, ok: bool, findings: Sequence[Finding], result: Result) -> str:
    body: dict[str, Any] = {"schema": SCHEMA, "ok": ok, "findings": list(map(asdict, findings))}
    if task == "plan":
        body["targets"] = list(map(_target, result.plans))
    if task in ("build", "repack", "libtorch"):
        body["artifacts"] = list(map(asdict, result.artifacts))
    if task in ("build", "smoke", "validate"):
        body["checks"] = list(map(asdict, result.checks))
    if task in ("build", "compile", "repack"):
        body["compiles"] = list(map(asdict, result.compiles))
    if result.facts:
        body["patches"] = [{"path": p.name, "sha256": p.sha256} for p in result.facts.patches]
    if result.outputs:
        body["outputs"] = result.outputs
    return json.dumps(body | result.details, indent=2, default=str)


def _target(plan: Plan) -> dict[str, Any]:
    target, recipe = plan.target, plan.recipe
    return {
        "name": target.name,
        "python": target.python,
        "cuda": target.cuda,
        "arch": list(map(str, plan.arch)),
        "platform": target.platform,
        "route": plan.route,
        "builder": recipe.builder if recipe else None,
        "version": plan.version,
        "env": mask_env(recipe.env) if recipe else {},
        "build_requires": list(recipe.build_requires) if recipe else [],
        "reasons": plan.reasons,
    }


def as_text(task: str, result: Result) -> str:
    blocks: list[Rows] = []
    if result.facts and (task == "plan" or result.artifacts or result.outputs):
        blocks.append(_source(result.facts, is_patched=task != "clone"))
    if task == "plan":
        blocks += map(_plan, result.plans)
    elif task == "smoke":
        blocks.append((check.id, f"{check.status}: {check.reason}") for check in result.checks)
    else:
        blocks.append(iter(result.outputs.items()))
        blocks += (_artifact(artifact, result) for artifact in result.artifacts)
        blocks.append(_matrix(result) if len(result.plans) > 1 else _cost(result.compiles))
    tables = [rows for rows in [*map(list, blocks), *result.tables] if rows]
    width = max((len(name) for rows in tables for name, _ in rows), default=0)
    return "\n".join(
        "".join(f"\n{name:<{width}}  {text}" for name, text in rows) for rows in tables
    )


def _source(facts: Facts, is_patched: bool) -> Rows:
    source = facts.source
    yield "source", f"{mask(source.url)} at {source.ref} ({source.commit[:12]})"
    names = [patch.name for patch in facts.patches] or ["none"]
    yield from listed("patches", names if is_patched else [])


def listed(name: str, lines: Sequence[str]) -> Rows:
    return ((name if number == 0 else "", line) for number, line in enumerate(lines))


def _plan(plan: Plan) -> Rows:
    target, recipe, why = plan.target, plan.recipe, plan.reasons
    yield "target", f"{target.name} on {target.platform}"
    yield "era", why["era"]
    yield "version", f"{plan.version}: {why['version']}"
    yield "route", f"{plan.route}: {why['route']}"
    yield "python", f"{target.python}: {why['python']}"
    yield "cuda", f"{target.cuda}: {why['cuda']}"
    if target.has_cuda:
        yield "arch", f"{spell(plan.arch)}: {why['arch']}"
        yield "driver", why.get("driver", "not known for this toolkit")
        yield "cuda-libs", f"{plan.packing.cuda_libs}: {why['cuda-libs']}"
    if recipe:
        yield "limits", why["limits"]
        tools = [f"{name} {version}" for name, version in recipe.toolchain.items()]
        yield "builder", f"{', '.join([recipe.builder, *tools])}: {recipe.reason}"
        yield "abi", why["abi"]
        yield "jobs", f"{recipe.env['MAX_JOBS']}: {why['jobs']}"
        yield "command", f"python {' '.join(recipe.command)} dist: {why['command']}"
        yield "packages", f"{' '.join(recipe.build_requires)}: {why['packages']}"
        env = sorted(mask_env(recipe.env).items())
        yield from listed("env", [f"{name}={shlex.quote(text)}" for name, text in env])


def _artifact(artifact: Artifact, result: Result) -> Rows:
    yield artifact.kind, f"{artifact.path} ({size(artifact.path.stat().st_size)})"
    for plan in result.plans:
        if plan.target.name == artifact.target:
            yield "route", f"{plan.route}: {plan.reasons['route']}"
            if not plan.recipe:
                yield (
                    "",
                    "nothing was compiled; --route compile does (in nox: -- --route compile)",
                )
    yield from _checks([check for check in result.checks if check.wheel == str(artifact.path)])
    if artifact.path in result.install:
        yield "install", shlex.join(["pip", "install", *result.install[artifact.path]])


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


def _matrix(result: Result) -> Rows:
    if not result.attempts:
        return
    compiles = {each.target: each for each in result.compiles}
    wheels = {each.target: each.path.name for each in result.artifacts}
    rows = [["target", "result", "route", "time", "C++ hits", "CUDA hits", "wheel, or cause"]]
    for plan in result.plans:
        name = plan.target.name
        seconds, cause = result.attempts.get(name, (None, None))
        cost = compiles.get(name, Compile(name))
        outcome = "unfinished" if seconds is None else "failed" if cause else "done"
        time = "-" if seconds is None else duration(seconds)
        hits = map(_share, (cost.cpp, cost.cuda))
        rows.append([name, outcome, plan.route, time, *hits, cause or wheels.get(name, "")])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield row[0], "  ".join(map(str.ljust, row[1:], widths[1:])).rstrip()


def _checks(checks: Sequence[Check]) -> Rows:
    if passed := [check.id for check in checks if check.status == "passed"]:
        yield "passed", ", ".join(passed)
    yield from listed("skipped", skipped(checks))


def skipped(checks: Sequence[Check]) -> list[str]:
    """A line for each reason."""
    by_reason: dict[str, list[str]] = {}
    for check in checks:
        if check.status == "skipped":
            by_reason.setdefault(check.reason, []).append(check.id)
    return [f"{', '.join(ids)}: {why}" for why, ids in by_reason.items()]
