"""Tries a wheel for which smoke has no checks: installs it afresh, and imports its modules."""

from dataclasses import replace
from pathlib import Path

from torchkiln.builders import machine, pythons
from torchkiln.model.workspace import Workspace
from torchkiln.packages.wheel import PackageWheel
from torchkiln.smoke import user_tests
from torchkiln.smoke.findings import failures
from torchkiln.smoke.probing import describe_exit
from torchkiln.smoke.results import CheckResult, as_checks
from torchkiln.smoke.run import SmokeResult
from torchkiln.smoke.runners import HostRunner
from torchkiln.smoke.user_tests import UserTests
from torchkiln.support import events, files

_IMPORT = "import importlib, sys; list(map(importlib.import_module, sys.argv[1:]))"


def check_ids(tests: UserTests | None) -> tuple[str, ...]:
    return ("import", *user_tests.ids(tests)) if tests else ("import",)


def try_import(wheel: PackageWheel, tests: UserTests | None, workspace: Workspace) -> SmokeResult:
    version = wheel.python_to_run
    runner = HostRunner(replace(wheel.target, platform=machine.this_platform()), ())
    with files.scratch(workspace.scratch) as scratch:
        base = pythons.runner(version, workspace)
        python = pythons.create_environment(base, version, scratch / "env", workspace)
        results = {"import": _install_and_import(wheel, python, runner, scratch)}
        if tests and results["import"].status == "passed":
            results |= user_tests.run(tests, [wheel], python, runner)
        # A failure on a full disk says nothing of the wheel.
        files.require_space(scratch)
    not_run = CheckResult("skipped", f"{wheel.name} does not import")
    checks = as_checks({id: results.get(id, not_run) for id in check_ids(tests)}, wheel)
    return SmokeResult(tuple(checks), tuple(failures(checks)))


def _install_and_import(
    wheel: PackageWheel, python: Path, runner: HostRunner, folder: Path
) -> CheckResult:
    events.step("smoke", f"installing {wheel.path.name} in a fresh environment")
    # It may require a wheel that lies beside it.
    beside = wheel.path.parent.resolve().as_uri()
    installation = pythons.pip_install(python, [f"--find-links={beside}", wheel.path])
    if not installation.ok:
        reason = f"pip could not install it: {user_tests.pip_error(installation.tail)}"
        return CheckResult("failed", reason)
    if not wheel.modules:
        return CheckResult("failed", "it has no module to import")
    # An extension finds torch's libraries only once they are loaded.
    modules = [*(each.module for each in wheel.required_packages if each.module), *wheel.modules]
    outcome = runner.check([str(python), "-E", "-s", "-c", _IMPORT, *modules], folder, {})
    if not outcome.ok:
        return CheckResult("failed", describe_exit(outcome))
    return CheckResult("passed", f"imported {', '.join(modules)} on this machine")
