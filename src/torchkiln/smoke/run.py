"""Installs a wheel in a fresh environment, away from any source, and tries it."""

import os
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from torchkiln.builders import pythons
from torchkiln.catalog import build, libraries
from torchkiln.inspect.gpu import GpuCode
from torchkiln.model.arch import Arch, spell
from torchkiln.model.results import Check, Finding
from torchkiln.model.target import Target
from torchkiln.model.values import is_on
from torchkiln.model.workspace import Workspace
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.smoke import (
    cpu_math,
    file_checks,
    findings,
    known_errors,
    probing,
    user_tests,
    without_avx,
)
from torchkiln.smoke.emulator import emulator_for
from torchkiln.smoke.installed import Installed
from torchkiln.smoke.isolation import RunnerFinder, Runners, check_clean_room
from torchkiln.smoke.results import CheckResult, as_checks
from torchkiln.smoke.runners import Runner
from torchkiln.smoke.user_tests import UserTests
from torchkiln.support import events, files, progress

_ON_CPU = (
    *("import", "version", "commit", "arch-list", "cxx-abi", "features"),
    *("matmul", "backward", "convolution", "svd", "cpu-math", "numpy", "distributed"),
)
_ON_GPU = (
    *("cuda-tensor", "cuda-blas", "cuda-convolution", "cuda-rnn", "cuda-svd", "cuda-fft"),
    *("cuda-nvrtc", "cuda-nccl"),
)
# self-contained sees what these load. Those after them load other libraries on purpose.
_WATCHED = (*_ON_CPU, *_ON_GPU, "cudnn", "nvrtc", "lazy-libraries")
_COMPILING = ("extension", "compile", "cuda-compile")
_PROBED = (*_WATCHED, "library-names", "openmp", *_COMPILING, "cuda-errors")
CHECKS = (*_PROBED, "cpu-without-avx", "self-contained", "search-paths", "clean-room")
# The build's switches that ask for a feature.
_FEATURES = {
    "USE_MKLDNN": "oneDNN",
    "USE_XNNPACK": "XNNPACK",
    "USE_DISTRIBUTED": "distributed",
    "USE_CUDNN": "cuDNN",
    "USE_MAGMA": "MAGMA",
    "USE_NCCL": "NCCL",
}


@dataclass(frozen=True)
class SmokeOptions:
    """What the wheel is held to, and where."""

    arch: tuple[Arch, ...] = ()
    require_gpu: bool = False
    gpus: tuple[Arch, ...] = ()
    # For libraries that the wheel leaves to the system: folders of the place it was linked in.
    library_folders: tuple[Path, ...] = ()
    # The container's image; "host" for no container. Default: the catalog's.
    image: str | None = None
    tests: UserTests | None = None
    # Of our own checks, then only `import` is run.
    tests_only: bool = False


@dataclass(frozen=True)
class SmokeResult:
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...]

    @property
    def has_failed(self) -> bool:
        return any(check.status == "failed" for check in self.checks)


def check_ids(tests: UserTests | None) -> tuple[str, ...]:
    return (*CHECKS, *user_tests.ids(tests)) if tests else CHECKS


def smoke(wheel: TorchWheel, options: SmokeOptions, workspace: Workspace) -> SmokeResult:
    target, emulator = wheel.target, emulator_for(wheel.target)
    finder = RunnerFinder(wheel, options.image, options.library_folders, emulator)
    options = replace(options, gpus=()) if emulator else options
    with files.scratch(workspace.scratch) as scratch:
        home = scratch / "env"
        if emulator:
            python = pythons.emulated_environment(target, emulator, home, workspace)
        else:
            base = finder.python(workspace)
            python = pythons.create_environment(base, target.python, home, workspace)
        events.step("smoke", f"installing {wheel.path.name} in a fresh environment")
        with progress.reporting("smoke", "installing the wheel and its requirements"):
            installation = pythons.pip_install(python, [wheel.path, wheel.numpy])
        if installation.ok:
            installed = Installed(wheel, pythons.packages_of(home, target.python))
            has_gpu = wheel.target.has_cuda and bool(_visible_gpus(options))
            runners = finder.runners(python, installed, scratch, has_gpu)
            results = _run_checks(wheel, installed, options, runners, python, scratch / "probe")
            if options.tests and results["import"].status == "passed":
                results |= user_tests.run(options.tests, [wheel], python, runners.with_tools)
        else:
            reason = f"pip could not install it: {user_tests.pip_error(installation.tail)}"
            results = {"import": CheckResult("failed", reason)}
        # Asked before the environment is removed. Such results say nothing of the wheel.
        files.require_space(scratch)
    not_run = CheckResult("skipped", "torch does not import")
    names = (*check_ids(options.tests), *_own_checks(wheel))
    if options.tests and options.tests_only:
        names = ("import", *user_tests.ids(options.tests))
    checks = as_checks({name: results.get(name, not_run) for name in names}, wheel)
    found = (*finder.findings, *findings.failures(checks), *findings.warnings(results))
    return SmokeResult(tuple(checks), found)


def _own_checks(wheel: TorchWheel) -> list[str]:
    """Those that other wheels do not list."""
    return ["splice"] if wheel.provenance.get("spliced") else []


def _visible_gpus(options: SmokeOptions) -> tuple[Arch, ...]:
    return options.gpus if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") else ()


def _spec(
    wheel: TorchWheel, installed: Installed, options: SmokeOptions, runners: Runners
) -> dict[str, Any]:
    nvrtc = [name for name in installed.needed if name.lower().startswith(("libnvrtc", "nvrtc"))]
    flags = wheel.provenance.get("flags", {})
    features = [name for flag, name in _FEATURES.items() if is_on(flags.get(flag, "0"))]
    if flags.get("BLAS") == "MKL":
        features.append("MKL")
    has_lapack = flags.get("BLAS", "Eigen") != "Eigen" and is_on(flags.get("USE_LAPACK", "1"))
    return {
        **gpu_spec(wheel.target, installed.gpu_code, options, runners),
        "version": str(wheel.version),
        "cuda": wheel.target.cuda,
        "has_cuda": wheel.target.has_cuda,
        "compiler_obstacle": _compiler_obstacle(wheel.target),
        "features": features,
        "lapack": has_lapack,
        "numpy": is_on(flags.get("USE_NUMPY", "1")),
        "nvrtc": installed.locate(nvrtc[0]) if nvrtc else None,
        "nvidia": list(filter(libraries.is_nvidia, installed.needed)),
        "openmp": list(filter(libraries.is_openmp, installed.needed)),
        "lazy": [str(installed.site / p) for p in installed.own if libraries.is_lazy(Path(p).name)],
        "spliced": {
            str(installed.site / path): record
            for path, record in wheel.provenance.get("spliced", {}).items()
        },
        "cxx_standard": f"-std=c++{build.cxx_standard(wheel.version.public)}",
    }


def gpu_spec(
    target: Target, code: GpuCode, options: SmokeOptions, runners: Runners
) -> dict[str, Any]:
    """What the probe must know to choose a card, or to say why it uses none."""
    gpus, obstacle = _visible_gpus(options), None
    if not target.has_cuda:
        obstacle = "it is a CPU wheel" + ("" if gpus else ", and this machine has no GPU")
    elif gpus and code.own and all(code.support([gpu]).level == "none" for gpu in gpus):
        obstacle = f"it has no code for this machine's GPU ({spell(gpus)})"
    elif not runners.with_gpu:
        obstacle = "this machine's GPU cannot be passed into the container that has its libraries"
    return {
        "has_gpu": bool(gpus),
        "gpu_obstacle": obstacle,
        # A CPU wheel beside a GPU has left nothing untested.
        "gpu_is_missed": target.has_cuda or not gpus,
        "require_gpu": options.require_gpu,
        "served": _served(code),
    }


def _compiler_obstacle(target: Target) -> str | None:
    if target.system != "linux":
        return "a compiler is tried only on Linux"
    return "this machine's compiler is for another CPU" if emulator_for(target) else None


def _served(code: GpuCode) -> list[tuple[int, int]]:
    """Every compute capability that it runs on, the native ones first. Only the probe knows which
    cards torch sees, and in which order."""
    levels = {each: code.support([Arch(*each)]).level for each in product(range(1, 30), range(10))}
    return [each for level in ("native", "jit") for each in levels if levels[each] == level]


def _run_checks(
    wheel: TorchWheel,
    installed: Installed,
    options: SmokeOptions,
    runners: Runners,
    python: Path,
    folder: Path,
) -> dict[str, CheckResult]:
    probing.write_probe(folder, _spec(wheel, installed, options, runners))
    main = probing.Probe(runners.main, [str(python)], folder)
    if options.tests_only:
        return main.run(["import"])
    with_tools = replace(main, runner=runners.with_tools)
    inside = [name for name in _PROBED if _runner_for(name, runners) is runners.main]
    inside += _own_checks(wheel)
    release = wheel.provenance.get("compiled_as") or wheel.version.public

    place = f"in {runners.description}" if runners.is_container else "on this machine"
    events.step("smoke", f"running the checks {place}")
    with without_avx.in_background(wheel, with_tools) as emulated_result:
        results = main.run(inside)
        if results["import"].status == "passed":
            results |= with_tools.run([name for name in _PROBED if name not in inside])
        if results["import"].status == "passed":
            results["cpu-math"] = cpu_math.at_each_capability(main, results["cpu-math"], release)
            results["cpu-without-avx"] = emulated_result(results)
    results |= known_errors.caused_by_the_machine(results, wheel.target.cuda, options.require_gpu)
    results |= known_errors.caused_by_the_release(results, release, wheel.target.python)
    return results | _from_files(results, wheel, installed, options, runners, python)


def _runner_for(name: str, runners: Runners) -> Runner:
    if name in (*_COMPILING, "cpu-without-avx"):
        return runners.with_tools
    return (name.startswith("cuda-") and runners.with_gpu) or runners.main


def _from_files(
    results: dict[str, CheckResult],
    wheel: TorchWheel,
    installed: Installed,
    options: SmokeOptions,
    runners: Runners,
    python: Path,
) -> dict[str, CheckResult]:
    """The checks that the files have a say in, even if torch does not import."""
    watched = [results[name] for name in _WATCHED if name in results]
    mapped = sorted({path for each in watched for path in each.details.get("mapped", [])})
    imports = results["import"].status == "passed"
    # Elsewhere, the system's own libraries open too many others to tell.
    can_tell = wheel.target.system == "linux" and not runners.is_container
    undeclared = installed.undeclared_libraries(mapped, python) if can_tell else []
    outside = [
        name
        for name in CHECKS
        if _runner_for(name, runners) is not runners.main
        and name in results
        and results[name].status != "skipped"
    ]
    probed_archs = results.get("arch-list")
    completed = {
        "self-contained": file_checks.self_contained(installed, mapped, undeclared, imports),
        "search-paths": file_checks.search_paths(wheel.target, installed),
        "cxx-abi": file_checks.cxx_abi(wheel.target, installed, results.get("cxx-abi")),
        "openmp": file_checks.openmp(wheel, installed, results.get("openmp")),
        "arch-list": file_checks.arch_list(
            wheel, set(installed.gpu_code.own), probed_archs, options.arch
        ),
        "clean-room": check_clean_room(runners, outside, imports),
    }
    return {name: each for name, each in completed.items() if each}
