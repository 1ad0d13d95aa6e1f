"""Installs packages with their torch in one fresh environment, and tries each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchkiln.builders import pythons
from torchkiln.catalog.build import numpy_requirement
from torchkiln.inspect.gpu import GpuCode
from torchkiln.model.arch import Arch, spell, unserved
from torchkiln.model.results import Check, Finding
from torchkiln.model.target import numbers
from torchkiln.model.values import is_on
from torchkiln.model.workspace import Workspace
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import PackageWheel
from torchkiln.smoke import file_checks, findings, known_errors, probing, user_tests
from torchkiln.smoke.emulator import emulator_for
from torchkiln.smoke.installed import Installed
from torchkiln.smoke.isolation import RunnerFinder, Runners, check_clean_room
from torchkiln.smoke.results import CheckResult, as_checks
from torchkiln.smoke.run import SmokeOptions, SmokeResult, gpu_spec
from torchkiln.smoke.user_tests import UserTests
from torchkiln.smoke.with_torch import link_torch
from torchkiln.support import events, files, progress

Results = dict[str, CheckResult]
_OF_THE_FILES = ("arch-list", "self-contained", "clean-room")
_FIXES = {
    "arch-list": "Set TORCH_CUDA_ARCH_LIST in the package's `env` to what it can be built for, or "
    "patch its setup.py to take that variable.",
    "self-contained": "Name that library as `exclude` under [wheel], if each machine has it.",
}
_GENERAL_FIX = (
    "See that this release of the package goes with this torch, and suspect the patches of either. "
    "If it has the official binaries, compile it: give its `url` and `commit` under [[packages]]."
)


def check_ids(wheel: PackageWheel, tests: UserTests | None = None) -> tuple[str, ...]:
    return (*_probed(wheel), *_OF_THE_FILES, *(user_tests.ids(tests) if tests else ()))


def smoke(
    torch: TorchWheel | None,
    wheels: Sequence[PackageWheel],
    options: SmokeOptions,
    workspace: Workspace,
) -> SmokeResult:
    """Without `torch`, pip gets the one that they require."""
    first = torch or wheels[0]
    target, emulator = first.target, emulator_for(first.target)
    finder = RunnerFinder(first, options.image, options.library_folders, emulator)
    options = replace(options, gpus=()) if emulator else options
    base = None if emulator else finder.python(workspace)

    def create(home: Path) -> Path:
        if base:
            return pythons.create_environment(base, target.python, home, workspace)
        return pythons.emulated_environment(target, emulator, home, workspace)

    with files.scratch(workspace.scratch) as scratch:
        python, site = create(scratch / "env"), pythons.packages_of(scratch / "env", target.python)
        beside: list[str] = []
        if torch:
            link_torch(torch, create, site, workspace)
            # Or a requirement on another torch would replace this one.
            beside += [f"torch=={torch.version}", torch.numpy]
        elif built_for := first.provenance.get("torch"):
            beside.append(numpy_requirement(built_for["version"]))
        events.step("smoke", f"installing {', '.join(w.name for w in wheels)} beside torch")
        with progress.reporting("smoke", "installing the packages and their requirements"):
            by_path = _install(python, wheels, beside)
        if present := [wheel for wheel in wheels if wheel.path not in by_path]:
            has_gpu = target.has_cuda and bool(options.gpus)
            runners = finder.runners(python, Installed(first, site), scratch, has_gpu)
            results = [
                _try(
                    wheel, Installed(wheel, site), options, runners, python, scratch / f"probe-{n}"
                )
                for n, wheel in enumerate(present)
            ]
            if options.tests and all(each["import"].status == "passed" for each in results):
                pinned = [*present, *filter(None, [torch])]
                tested = user_tests.run(options.tests, pinned, python, runners.with_tools)
                results = [each | tested for each in results]
            by_path |= {wheel.path: own for wheel, own in zip(present, results, strict=True)}
        files.require_space(scratch)
    checks: list[Check] = []
    found = list(finder.findings)
    for wheel in wheels:
        own = by_path[wheel.path]
        not_run = CheckResult("skipped", "a package does not import")
        names = check_ids(wheel, options.tests)
        made = as_checks({name: own.get(name, not_run) for name in names}, wheel)
        checks += [replace(check, target=target.name) for check in made]
        found += [*failures(wheel, made), *findings.warnings(own)]
    return SmokeResult(tuple(checks), tuple(found))


def _install(
    python: Path, wheels: Sequence[PackageWheel], beside: Sequence[str]
) -> dict[Path, Results]:
    """Gives the results of those that pip refuses. They keep no other one out."""

    def attempt(some: Sequence[PackageWheel]) -> Results | None:
        outcome = pythons.pip_install(python, [*(wheel.path for wheel in some), *beside])
        if outcome.ok:
            return None
        reason = f"pip could not install it: {user_tests.pip_error(outcome.tail)}"
        return {"import": CheckResult("failed", reason)}

    if not (together := attempt(wheels)):
        return {}
    if len(wheels) == 1:
        return {wheels[0].path: together}
    taken: list[PackageWheel] = []
    refused: dict[Path, Results] = {}
    for wheel in wheels:
        if failed := attempt([*taken, wheel]):
            refused[wheel.path] = failed
        else:
            taken.append(wheel)
    return refused


def failures(wheel: PackageWheel, checks: Sequence[Check]) -> list[Finding]:
    fixes = dict.fromkeys(check_ids(wheel), _GENERAL_FIX) | _FIXES
    return [
        replace(each, message=f"{wheel.name}: {each.message}")
        for each in findings.failures(checks, fixes)
    ]


def arch_list(wheel: PackageWheel, code: GpuCode) -> CheckResult:
    """Against the architectures that it was planned for."""
    if not code.own and (wheel.has_no_kernels or not wheel.target.has_cuda):
        return CheckResult("skipped", "it is not meant to have GPU code")
    holds = f"it holds {' '.join(code.own) or 'no GPU code'}"
    lacking = unserved(map(Arch.parse, wheel.provenance.get("arch", ())), code.own)
    if lacking or not code.own:
        return CheckResult("failed", holds + (f", and lacks {spell(lacking)}" if lacking else ""))
    return CheckResult("passed", holds)


def _probed(wheel: PackageWheel) -> tuple[str, ...]:
    companion = wheel.package.companion
    return ("import", *(companion.checks if companion else ()))


def _try(
    wheel: PackageWheel,
    installed: Installed,
    options: SmokeOptions,
    runners: Runners,
    python: Path,
    folder: Path,
) -> Results:
    probing.write_probe(folder, _spec(wheel, installed, options, runners))
    main = probing.Probe(runners.main, [str(python)], folder)
    on_gpu = replace(main, runner=runners.with_gpu or runners.main)
    outside = [n for n in _probed(wheel) if n.startswith("cuda-") and on_gpu.runner != main.runner]
    events.step("smoke", f"running the checks of {wheel.name}")
    results = main.run([name for name in _probed(wheel) if name not in outside])
    if imports := results["import"].status == "passed":
        results |= on_gpu.run(outside)
    results |= known_errors.caused_by_the_machine(results, wheel.target.cuda, options.require_gpu)
    results["arch-list"] = arch_list(wheel, installed.gpu_code)
    if imports:
        ran_outside = [name for name in outside if results[name].status != "skipped"]
        results["clean-room"] = check_clean_room(runners, ran_outside, imports)
    # Pillow and others load their own copies of the same libraries, so only the files can tell.
    if contained := file_checks.self_contained(installed, (), (), imports):
        results["self-contained"] = contained
    return results


def _spec(
    wheel: PackageWheel, installed: Installed, options: SmokeOptions, runners: Runners
) -> dict[str, Any]:
    flags: Mapping[str, str] = wheel.provenance.get("flags", {})
    left_out = set(wheel.provenance.get("left_to_system", ()))
    return {
        **gpu_spec(wheel.target, installed.gpu_code, options, runners),
        "modules": wheel.modules,
        "release": numbers(wheel.version.public),
        "binaries": [
            str(installed.site / path)
            for path, binary in installed.binaries.items()
            if wheel.package.is_own(path) and left_out.isdisjoint(binary.needed)
        ],
        "is_official": wheel.keeps_official_binaries,
        "switched_off": [name for name, text in flags.items() if not is_on(text)],
    }
