"""`validate`: the verdict on each wheel."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from torchkiln import api
from torchkiln.cli.report import Rows, Tables, short_path, skipped
from torchkiln.release.validate.verdict import Verdict


def show(result: api.ValidateResult) -> Tables:
    for wheel in result.wheels:
        yield _summary(wheel.details)
    if not result.wheels:
        for path, checks in groupby(result.checks, lambda check: check.wheel):
            yield [("wheel", Path(path).name), *_own_tests(checks)]
    yield [("report" if result.wheels else "logs", short_path(result.details))]


def _summary(verdict: Verdict) -> Rows:
    yield verdict.word, verdict.wheel.path.name
    if failed := [check.id for check in verdict.checks if check.status == "failed"]:
        yield "", f"failed: {', '.join(failed)}"
    yield "", f"passed: {sum(check.status == 'passed' for check in verdict.checks)} checks"
    yield from (("", f"skipped {line}") for line in skipped(verdict.checks))
    yield from _own_tests(verdict.checks)


def _own_tests(checks: Iterable[api.Check]) -> Rows:
    for check in checks:
        if check.id.startswith("test-") and check.status != "skipped":
            yield check.id, f"{check.status}: {check.reason.splitlines()[0]}"
