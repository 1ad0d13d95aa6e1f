"""Runs each wheel of a folder: torch alone, and its packages together with it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchkiln.model.results import Check, Finding
from torchkiln.model.workspace import Workspace
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import ANY_PLATFORM, PackageWheel, reading_wheels
from torchkiln.release.validate import fit, imports
from torchkiln.smoke import packages
from torchkiln.smoke import run as smoke
from torchkiln.smoke.results import CheckResult, as_checks
from torchkiln.smoke.user_tests import UserTests
from torchkiln.support.errors import KilnError


def check_ids(wheel: PackageWheel, tests: UserTests | None) -> tuple[str, ...]:
    if wheel.package.has_smoke_checks:
        return smoke.check_ids(tests)
    return packages.check_ids(wheel, tests) if _is_of_a_set(wheel) else imports.check_ids(tests)


def _is_of_a_set(wheel: PackageWheel) -> bool:
    return bool(wheel.package.companion or wheel.provenance.get("torch"))


class Trials:
    def __init__(self, folder: Sequence[fit.Read], workspace: Workspace) -> None:
        self.folder = folder
        self.workspace = workspace
        self._of_sets: dict[tuple[Path, ...], smoke.SmokeResult] = {}

    def run(self, read: fit.Read, options: smoke.SmokeOptions) -> tuple[list[Check], list[Finding]]:
        try:
            with reading_wheels():
                result = self._run(read, options)
            return list(result.checks), list(result.findings)
        except KilnError as problem:
            # The other wheels may still be fine.
            failed = {"import": CheckResult("failed", f"it could not be tried: {problem}")}
            return as_checks(failed, read.wheel), list(problem.findings)

    def _run(self, read: fit.Read, options: smoke.SmokeOptions) -> smoke.SmokeResult:
        wheel = read.wheel
        if wheel.package.has_smoke_checks:
            if tests := options.tests:
                # The user's tests may import any of the set.
                others = [str(each.wheel.path) for each in self._set_of(read)]
                options = replace(
                    options, tests=replace(tests, requires=(*tests.requires, *others))
                )
            return smoke.smoke(TorchWheel(wheel.path), options, self.workspace)
        torch = fit.torch_for(read, self.folder)
        if not _is_of_a_set(wheel) or (not torch and wheel.target.platform == ANY_PLATFORM):
            return imports.try_import(wheel, options.tests, self.workspace)
        if not torch and fit.check_fit(read, self.folder).status == "failed":
            not_run = CheckResult("skipped", "it fits no torch of the folder")
            checks = as_checks(dict.fromkeys(check_ids(wheel, options.tests), not_run), wheel)
            return smoke.SmokeResult(tuple(checks), ())
        members = self._set_of(torch) if torch else self._built_alike(read)
        # Another version of it may be the set's own.
        wheels = [
            wheel if each.wheel.package.name == wheel.package.name else each.wheel
            for each in members
        ]
        key = tuple(each.path for each in [*wheels, *([torch.wheel] if torch else [])])
        if key not in self._of_sets:
            given = TorchWheel(torch.wheel.path) if torch else None
            self._of_sets[key] = packages.smoke(given, wheels, options, self.workspace)
        whole, own = self._of_sets[key], str(wheel.path)
        return smoke.SmokeResult(
            tuple(check for check in whole.checks if check.wheel == own),
            tuple(f for f in whole.findings if f.id != "check-failed" or own in f.evidence),
        )

    def _set_of(self, torch: fit.Read) -> list[fit.Read]:
        return [each for each in fit.packages_for(torch, self.folder) if _is_of_a_set(each.wheel)]

    def _built_alike(self, read: fit.Read) -> list[fit.Read]:
        """For a folder without torch, such as `extend` fills: one of each name."""

        def kind(wheel: PackageWheel) -> object:
            return wheel.target, wheel.provenance.get("torch") or wheel.torch_pins

        alike = [
            e for e in self.folder if _is_of_a_set(e.wheel) and kind(e.wheel) == kind(read.wheel)
        ]
        return list({each.wheel.package.name: each for each in alike}.values())
