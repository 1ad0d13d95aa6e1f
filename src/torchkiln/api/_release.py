"""The release gate, and the index that its wheels go into."""

from dataclasses import dataclass, field
from pathlib import Path

from torchkiln.api._arguments import PathLike, as_flags, path, using_workspace
from torchkiln.api._task import Result, Stopped, fail_on_errors, task
from torchkiln.config.load import load_config
from torchkiln.model.results import Check
from torchkiln.release.publish import run as publishing
from torchkiln.release.publish.install import Install
from torchkiln.release.validate import run as validating
from torchkiln.release.validate.reports import PAGE
from torchkiln.release.validate.verdict import Verdict
from torchkiln.support.errors import Failure
from torchkiln.support.events import Listener


@dataclass(frozen=True)
class ValidatedWheel:
    wheel: str
    sha256: str
    ok: bool
    target: str
    platform: str
    version: str
    size: int
    details: Verdict = field(repr=False, compare=False)


@dataclass(frozen=True)
class ValidateResult(Result):
    checks: tuple[Check, ...]
    wheels: tuple[ValidatedWheel, ...]
    # The report's page, or with `tests_only` the folder of the tests' logs.
    details: Path = field(repr=False, compare=False)


@dataclass(frozen=True)
class PublishResult(Result):
    published: tuple[publishing.Published, ...]
    install: tuple[Install, ...]
    # The index's folder.
    details: Path = field(repr=False, compare=False)


@task
def validate(
    *,
    wheels: PathLike = "dist",
    config: PathLike | None = None,
    require_gpu: bool = False,
    report: PathLike | None = None,
    tests_only: bool = False,
    offline: PathLike | None = None,
    progress: Listener | None = None,
) -> ValidateResult:
    """Checks a folder of wheels against a config, and records a verdict on each."""
    reports = _report_folder(wheels, report)
    with using_workspace("validate", offline) as workspace:
        asked = load_config(as_flags({"config": config}), Path.cwd())
        if tests_only:
            checks, findings = validating.run_tests(path(wheels), asked, reports, workspace)
            return fail_on_errors(ValidateResult(tuple(checks), (), reports / "logs"), findings)
        done = validating.validate(path(wheels), asked, require_gpu, reports, workspace)
    result = ValidateResult(
        tuple(check for verdict in done.verdicts for check in verdict.checks),
        tuple(ValidatedWheel(**verdict.summary(), details=verdict) for verdict in done.verdicts),
        reports / PAGE,
    )
    if not done.ok:
        raise Stopped(Failure(), result)  # Its findings are reported already.
    return result


@task
def publish(
    *,
    out: PathLike,
    wheels: PathLike = "dist",
    report: PathLike | None = None,
    progress: Listener | None = None,
) -> PublishResult:
    """Adds validated wheels to the static package index in `out`."""
    reports = _report_folder(wheels, report)
    published, install = publishing.publish(path(wheels), reports, path(out))
    return PublishResult(tuple(published), tuple(install), path(out))


def _report_folder(wheels: PathLike, report: PathLike | None) -> Path:
    return path(report) if report else path(wheels) / "report"
