"""Checks a folder of wheels against a config, and records a verdict on each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from torchkiln.builders import machine
from torchkiln.catalog import gpus
from torchkiln.catalog.report import common_gpus
from torchkiln.inspect import run as examine
from torchkiln.model.arch import Arch
from torchkiln.model.config import Config, Settings, TestConfig
from torchkiln.model.results import Check, Finding, error
from torchkiln.model.target import numbers
from torchkiln.model.workspace import Workspace
from torchkiln.packages.torch.package import TORCH
from torchkiln.packages.wheel import PackageWheel, reading_wheels
from torchkiln.release.validate import auditwheel, contents, fit, release, reports
from torchkiln.release.validate.trials import Trials, check_ids
from torchkiln.release.validate.verdict import Verdict, passed_before, record
from torchkiln.smoke import run as smoke
from torchkiln.smoke.findings import failures
from torchkiln.smoke.results import CheckResult, as_checks
from torchkiln.smoke.user_tests import UserTests
from torchkiln.support import bounds, events, files
from torchkiln.support.delivery import require_writable
from torchkiln.support.errors import Refusal, failure, refusal

_THIS_MACHINE = "local"
# When any other check of the contents fails, inspect has an error that says why.
_WITHOUT_FINDINGS = (
    "matrix",
    "siblings",
    "promises",
    "tags",
    "auditwheel",
    "fits-torch",
    "packages",
)


@dataclass(frozen=True)
class _Candidate(fit.Read):
    sha256: str
    inspected: examine.Inspected


def validate(
    folder: Path, config: Config, require_gpu: bool, report: Path, workspace: Workspace
) -> reports.Run:
    started, local = datetime.now(UTC), machine.local_gpus()
    paths = _wheels_in(folder)
    require_writable(report, "--report")
    # If this run ends early, no page of an earlier one may speak for it.
    for name in reports.NAMES:
        files.remove(report / name)
    cards: dict[str, Sequence[Arch]] = {}
    for settings in (config, *config.target.values()):
        _require_usable(settings.test)
        cards |= _asked_cards(settings, local)
    candidates = _read(paths, config, local)
    releases = release.releases([each.wheel for each in candidates], config.matrix)
    verdicts, trials = [], Trials(candidates, workspace)
    for candidate in candidates:
        own = next(each for each in releases if candidate.wheel in each.wheels)
        settings = config.of_target(candidate.wheel.target.name)
        options = smoke.SmokeOptions(
            require_gpu=require_gpu,
            gpus=local,
            image=settings.test.image,
            tests=_user_tests(settings.test, report),
        )
        verdict = _validate_wheel(candidate, own, settings, options, report, trials)
        if verdict.was_run_here or verdict.has_failed:
            record(verdict, report)
        events.report(*verdict.findings)
        verdicts.append(verdict)
    shown = cards | {name: gpus.chips(name) for name in common_gpus()}
    run = reports.Run(
        verdicts, releases, shown, list(cards), machine.this_platform(), local, started
    )
    reports.write_reports(run, report)
    return run


def run_tests(
    folder: Path, config: Config, report: Path, workspace: Workspace
) -> tuple[list[Check], list[Finding]]:
    """Only the config's own tests, on the wheels that can run here. Verdicts stay as they are."""
    every = [settings.test for settings in (config, *config.target.values())]
    if not any(tests.commands for tests in every):
        fix = "List them as `commands` under the config's [test]."
        raise refusal("config-invalid", "The config has no tests of its own.", fix)
    for tests in every:
        _require_usable(tests)
    local, paths = machine.local_gpus(), _wheels_in(folder)
    require_writable(report, "--report")
    candidates = _read(paths, config, local)
    trials = Trials(candidates, workspace)
    checks: list[Check] = []
    findings: list[Finding] = []
    for candidate in candidates:
        tests = config.of_target(candidate.wheel.target.name).test
        if tests.commands and candidate.wheel.runs_on(machine.this_platform()):
            own = _user_tests(tests, report)
            options = smoke.SmokeOptions(gpus=local, image=tests.image, tests=own, tests_only=True)
            more_checks, more_findings = trials.run(candidate, options)
            checks += more_checks
            findings += more_findings
    if not checks:
        message = f"No wheel in {folder} has tests that can run on this machine."
        raise refusal("platform-foreign", message, "Run it on the wheels' own platform.")
    return checks, findings


def _wheels_in(folder: Path) -> list[Path]:
    if not (paths := sorted(folder.glob("*.whl"))):
        what = "holds no wheel" if folder.is_dir() else "is no folder"
        raise refusal(
            "wheel-missing", f"{folder} {what}.", "Name a folder of wheels with --wheels."
        )
    bounds.WHEELS.check(len(paths), folder)
    return paths


def _require_usable(tests: TestConfig) -> None:
    if not tests.commands or not tests.folder:
        return
    fix = "Name the folder of your tests as `folder` under the config's [test]."
    if not tests.folder.is_dir():
        raise refusal("config-invalid", f"There is no folder {tests.folder}.", fix)
    if (tests.folder / "torch" / "__init__.py").exists():
        message = f"In {tests.folder}, the test commands would import torch/ and not the wheel."
        raise refusal("config-invalid", message, fix)


def _user_tests(tests: TestConfig, report: Path) -> UserTests | None:
    if not tests.commands or not tests.folder:
        return None
    return UserTests(tests.commands, tests.requires, tests.folder, report / "logs")


def _asked_cards(config: Settings, local: tuple[Arch, ...]) -> dict[str, Sequence[Arch]]:
    """`local` meant the machine of the build, so here it counts only if there is a card."""
    named = {
        name: local if name.lower() == _THIS_MACHINE else gpus.chips(name)
        for name in config.build.gpus
    }
    cards: dict[str, Sequence[Arch]] = {
        name: chips for name, chips in named.items() if chips or name.lower() != _THIS_MACHINE
    }
    return cards | {f"{a.major}.{a.minor}": (Arch(a.major, a.minor),) for a in config.build.arch}


def _read(paths: Sequence[Path], config: Config, local: tuple[Arch, ...]) -> list[_Candidate]:
    """All are read before any is installed, and all that are unreadable are named at once."""
    candidates: list[_Candidate] = []
    problems: list[Finding] = []
    for path in paths:
        try:
            with reading_wheels():
                wheel, sha256 = PackageWheel(path), files.sha256(path)
                cards = list(_asked_cards(config.of_target(wheel.target.name), local))
                uses_cards = wheel.target.has_cuda and not wheel.has_no_kernels
                inspected = examine.inspect(path, cards if uses_cards else [])
                candidates.append(_Candidate(wheel, inspected.inspection, sha256, inspected))
        except Refusal as problem:
            problems += [replace(f, evidence=(*f.evidence, str(path))) for f in problem.findings]
    if problems:
        raise Refusal(*problems)
    return sorted(candidates, key=lambda each: _order(each.wheel))


def _order(wheel: PackageWheel) -> tuple[object, ...]:
    return wheel.package.name, wheel.version, wheel.target.platform, numbers(wheel.target.python)


def _validate_wheel(
    candidate: _Candidate,
    own: release.Release,
    config: Config,
    options: smoke.SmokeOptions,
    report: Path,
    trials: Trials,
) -> Verdict:
    wheel, inspected = candidate.wheel, candidate.inspected
    results = {
        "matrix": release.check_matrix(own),
        "siblings": release.check_siblings(wheel, own),
        **contents.check_contents(
            inspected.inspection, inspected.findings, config, list(inspected.gpus)
        ),
        "auditwheel": auditwheel.check(wheel, inspected.inspection, trials.workspace),
    }
    if fit.needs_torch(wheel):
        results["fits-torch"] = fit.check_fit(candidate, trials.folder)
    if wheel.package is TORCH and config.packages:
        results["packages"] = fit.check_packages(candidate, trials.folder, config.packages)
    checks = as_checks(results, wheel)
    unexplained = [each for each in checks if each.id in _WITHOUT_FINDINGS]
    findings = [*inspected.findings, *failures(unexplained)]
    can_run = wheel.runs_on(machine.this_platform())
    if can_run:
        more_checks, more_findings = trials.run(candidate, options)
    else:
        more_checks, more_findings = _recorded_checks(candidate, options, report)
    if files.sha256(wheel.path) != candidate.sha256:
        message = f"{wheel.path.name} was replaced while it was being validated."
        raise failure("wheel-changed", message, "Let the build or the copy end, and run it again.")
    return Verdict(
        inspected.inspection,
        candidate.sha256,
        wheel.path.stat().st_size,
        [*checks, *more_checks],
        [replace(each, target=wheel.target.name) for each in [*findings, *more_findings]],
        options.require_gpu,
        can_run,
    )


def _recorded_checks(
    candidate: _Candidate, options: smoke.SmokeOptions, report: Path
) -> tuple[list[Check], list[Finding]]:
    """A machine of the wheel's own platform may have left its verdict in the same folder."""
    wheel = candidate.wheel
    names = check_ids(wheel, options.tests)
    before = {
        each.id: each for each in passed_before(report, candidate.sha256, options.require_gpu)
    }
    # An earlier torchkiln had fewer checks of its own.
    if before and before.keys() >= set(names) - set(smoke.CHECKS):
        absent = CheckResult("skipped", "the recorded run did not have this check")
        results = {
            n: CheckResult(before[n].status, f"recorded earlier: {before[n].reason}")
            if n in before
            else absent
            for n in names
        }
        return as_checks(results, wheel), []
    reason = f"it is for {wheel.target.platform}, and cannot be run here"
    finding = error(
        "platform-foreign",
        f"{wheel.path.name} has no verdict: {reason}.",
        f"Run validate on {wheel.target.platform} too, with the same --report folder.",
    )
    return as_checks(dict.fromkeys(names, CheckResult("skipped", reason)), wheel), [finding]
