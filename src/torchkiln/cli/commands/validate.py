"""validate: the release gate, as JSON keys and as a summary."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torchkiln.model.config import users_path
from torchkiln.support.errors import Failure
from torchkiln.verify.gate.reports import PAGE
from torchkiln.verify.gate.verdict import Verdict
from torchkiln.workflows import settings
from torchkiln.workflows.result import Result
from torchkiln.workflows.validate import validate


def run(flags: Mapping[str, Any], result: Result) -> None:
    here = Path.cwd()
    wheels = users_path(flags.get("wheels", "dist"), here)
    report = users_path(flags["report"], here) if "report" in flags else wheels / "report"
    config = settings.load_config(flags, here)
    done = validate(wheels, config, "require-gpu" in flags, report, settings.workspace())
    result.checks = [check for verdict in done.verdicts for check in verdict.checks]
    result.details["wheels"] = [verdict.summary() for verdict in done.verdicts]
    result.tables += [list(_summary(verdict)) for verdict in done.verdicts]
    result.tables.append([("report", str(report / PAGE))])
    if not done.ok:
        raise Failure()  # Its findings are reported already.


def _summary(verdict: Verdict) -> Iterator[tuple[str, str]]:
    yield verdict.word, verdict.wheel.path.name
    if failed := [check.id for check in verdict.checks if check.status == "failed"]:
        yield "", f"failed: {', '.join(failed)}"
    yield "", f"passed: {sum(check.status == 'passed' for check in verdict.checks)} checks"
    skipped: dict[str, list[str]] = {}
    for check in verdict.checks:
        if check.status == "skipped":
            skipped.setdefault(check.reason, []).append(check.id)
    yield from (("", f"skipped {', '.join(ids)}: {why}") for why, ids in skipped.items())
