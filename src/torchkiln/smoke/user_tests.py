"""The config's own test commands, by which users prove their patch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchkiln.builders import pythons
from torchkiln.packages.wheel import PackageWheel
from torchkiln.smoke.probing import describe_exit
from torchkiln.smoke.results import CheckResult
from torchkiln.smoke.runners import Runner
from torchkiln.support import events, files, progress


@dataclass(frozen=True)
class UserTests:
    # Lines for the shell.
    commands: tuple[str, ...]
    requires: tuple[str, ...]
    # Where they run, and where their output is kept.
    folder: Path
    logs: Path


def ids(tests: UserTests) -> list[str]:
    return [f"test-{number}" for number, _ in enumerate(tests.commands, 1)]


def run(
    tests: UserTests, wheels: Sequence[PackageWheel], python: Path, runner: Runner
) -> dict[str, CheckResult]:
    """`wheels` are installed already."""
    if tests.requires:
        events.step("test", f"installing {' '.join(tests.requires)}")
        # Without the pin, a package that wants another torch would replace the one under test.
        with progress.reporting("test", "installing"):
            pins = [f"{wheel.name}=={wheel.version}" for wheel in wheels]
            outcome = pythons.pip_install(python, [*pins, *tests.requires])
        if not outcome.ok:
            reason = f"pip could not install what it requires: {pip_error(outcome.tail)}"
            return dict.fromkeys(ids(tests), CheckResult("failed", reason))
    results = {}
    tests.logs.mkdir(parents=True, exist_ok=True)
    for name, command in zip(ids(tests), tests.commands, strict=True):
        events.step("test", command)
        log = tests.logs / f"{wheels[0].path.stem}.{name}.log"
        files.remove(log)
        with progress.reporting("test", f"running {name}, whose output goes to {log}"):
            outcome = runner.test(command, tests.folder, python.parent, log)
        failed = CheckResult(
            "failed", f"{command}: {describe_exit(outcome)} (all of it is in {log})"
        )
        results[name] = CheckResult("passed", command) if outcome.ok else failed
    return results


def pip_error(lines: tuple[str, ...]) -> str:
    return " ".join(line for line in lines if line.startswith("ERROR")) or " ".join(lines[-5:])
