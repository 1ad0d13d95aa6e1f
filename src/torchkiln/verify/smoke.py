"""Installs a wheel in a fresh environment, away from any source, and tries it."""

import json
import os
import shutil
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from torchkiln.builders import pythons
from torchkiln.catalog import build, libraries
from torchkiln.model.arch import Arch, spell
from torchkiln.model.config import is_on
from torchkiln.model.results import Check, Finding, Status, error, warning
from torchkiln.model.workspace import Workspace
from torchkiln.support import events, files, process
from torchkiln.verify.installed import Installed
from torchkiln.wheels.torch_wheel import TorchWheel

# In this order: self-contained sees what those before it have loaded, and those after it load
# libraries by name on purpose.
PROBED = (
    *("import", "version", "arch-list", "matmul", "backward", "convolution", "svd", "numpy"),
    *("cuda-tensor", "cuda-convolution", "cuda-svd", "cuda-fft"),
    *("cudnn", "nvrtc", "lazy-libraries", "self-contained"),
    *("library-names", "openmp", "extension"),
)
CHECKS = (*PROBED, "search-paths")
# PyTorch's own limit for a release.
_SLOW_FIRST_CALL = 20
_TIMEOUT_SECONDS = 30 * 60
_KEPT_VARIABLES = ("PATH", "CUDA_VISIBLE_DEVICES", "OPENBLAS_CORETYPE")

Answer = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    """What the wheel is held to, and where."""

    arch: tuple[Arch, ...] = ()
    require_gpu: bool = False
    gpus: tuple[Arch, ...] = ()
    # For libraries that the wheel leaves to the system.
    library_folders: tuple[Path, ...] = ()


def probe_source() -> bytes:
    return (resources.files(__package__) / "probe.py").read_bytes()


def smoke(
    wheel: TorchWheel, trial: Trial, workspace: Workspace
) -> tuple[list[Check], list[Finding]]:
    version = wheel.target.python
    base = pythons.runner(version, workspace)
    with files.scratch(workspace.scratch) as scratch:
        events.step("smoke", f"installing {wheel.path.name} in a fresh environment")
        python = pythons.create_environment(base, version, scratch / "env", workspace)
        installation = pythons.pip_install(python, [wheel.path, wheel.numpy])
        if installation.ok:
            installed = Installed(
                wheel, scratch / "env" / "lib" / f"python{version}" / "site-packages"
            )
            events.step("smoke", "running the checks")
            answers = _probe(python, _spec(wheel, installed, trial), trial, scratch)
            _add_static(answers, wheel, installed, trial)
        else:
            said = " ".join(line for line in installation.tail if line.startswith("ERROR"))
            answers = {
                "import": _answer(
                    "failed", f"pip could not install it: {said or installation.text}"
                )
            }
    not_run = _answer("skipped", "torch does not import")
    checks = [
        Check(name, answer["status"], answer["reason"], wheel.target.name, str(wheel.path))
        for name in CHECKS
        for answer in [answers.get(name, not_run)]
    ]
    return checks, _findings(checks, answers.get("cuda-tensor", {}).get("seconds", 0))


def _answer(status: Status, reason: str) -> Answer:
    return {"status": status, "reason": reason}


def _spec(wheel: TorchWheel, installed: Installed, trial: Trial) -> dict[str, Any]:
    gpus = trial.gpus if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") else ()
    nvrtc = [name for name in installed.needed if name.startswith("libnvrtc")]
    obstacle = None
    if not wheel.target.has_cuda:
        obstacle = "it is a CPU wheel" + ("" if gpus else ", and this machine has no GPU")
    elif gpus and installed.gpu_code and not any(_runs_on(installed.gpu_code, gpu) for gpu in gpus):
        obstacle = f"it has no code for this machine's GPU ({spell(gpus)})"
    return {
        "version": str(wheel.version),
        "has_cuda": wheel.target.has_cuda,
        "has_gpu": bool(gpus),
        "gpu_obstacle": obstacle,
        # A CPU wheel beside a GPU has left nothing untested.
        "gpu_is_missed": wheel.target.has_cuda or not gpus,
        "require_gpu": trial.require_gpu,
        "numpy": is_on(wheel.provenance.get("flags", {}).get("USE_NUMPY", "1")),
        "nvrtc": installed.locate(nvrtc[0]) if nvrtc else None,
        "nvidia": list(filter(libraries.is_nvidia, installed.needed)),
        "openmp": list(filter(libraries.is_openmp, installed.needed)),
        "lazy": [str(installed.site / p) for p in installed.own if libraries.is_lazy(Path(p).name)],
        "cxx": shutil.which("c++"),
        "cxx_standard": f"-std=c++{build.cxx_standard(wheel.version.public)}",
    }


def _runs_on(codes: set[str], gpu: Arch) -> bool:
    return any(
        code.capability <= gpu.capability if code.ptx else code.runs_natively_on(gpu)
        for code in map(Arch.parse, codes)
    )


def _probe(python: Path, spec: dict[str, Any], trial: Trial, scratch: Path) -> dict[str, Answer]:
    folder = scratch / "probe"
    folder.mkdir()
    (folder / "probe.py").write_bytes(probe_source())
    (folder / "spec.json").write_text(json.dumps(spec))
    results = folder / "results"
    # The driver may be found only through the caller's path. If a library on it wins over one of
    # the wheel's, self-contained says so.
    library_path = [os.environ.get("LD_LIBRARY_PATH", ""), *map(str, trial.library_folders)]
    env = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    env |= {"HOME": str(folder), "LD_LIBRARY_PATH": ":".join(filter(None, library_path))}
    answers: dict[str, Answer] = {}
    while answers.get("import", {}).get("status") != "failed":
        if not (left := [name for name in PROBED if name not in answers]):
            break
        results.write_text("")
        argv: list[str | Path] = [python, "-E", "-s", "probe.py", "spec.json", results, *left]
        outcome = process.run(argv, cwd=folder, env=env, timeout=_TIMEOUT_SECONDS)
        done = [json.loads(line) for line in results.read_text().splitlines()]
        answers |= {answer["id"]: answer for answer in done}
        if len(done) < len(left) and answers.get("import", {}).get("status") != "failed":
            answers[left[len(done)]] = _answer("failed", _crash(outcome))
        elif not outcome.ok:
            answers["import"] = _answer("failed", f"on leaving Python, {_crash(outcome)}")
    return answers


def _crash(outcome: process.Outcome) -> str:
    how = signal.Signals(-outcome.code).name if outcome.code < 0 else f"exit code {outcome.code}"
    return f"the process ended with {how}: {' '.join(outcome.tail[-3:])}".removesuffix(": ")


def _add_static(
    answers: dict[str, Answer], wheel: TorchWheel, installed: Installed, trial: Trial
) -> None:
    """Completes the checks that the files have a say in, even if torch does not import."""
    loaded = answers.get("self-contained", {})
    if missing := installed.missing():
        answers["self-contained"] = _answer("failed", f"it lacks {'; '.join(missing)}")
    elif strays := installed.strays(loaded.get("mapped", [])):
        answers["self-contained"] = _answer("failed", f"it loaded {', '.join(strays)}, not its own")
    elif loaded.get("status") == "passed":
        loaded["reason"] = f"its {len(installed.binaries)} binaries need nothing undeclared"
    if leftovers := installed.leftovers():
        answers["search-paths"] = _answer("failed", "; ".join(leftovers))
    else:
        answers["search-paths"] = _answer("passed", "nothing of the build machine is searched")
    if (asked := answers.get("arch-list", {})).get("status") != "failed":
        answers["arch-list"] = _judge_archs(wheel, installed.gpu_code, asked, trial.arch)


def _judge_archs(wheel: TorchWheel, held: set[str], asked: Answer, archs: Sequence[Arch]) -> Answer:
    if not wheel.target.has_cuda and not archs:
        return _answer("skipped", "it is a CPU wheel")
    wanted = {code for arch in archs for code in arch.codes}
    holds = f"it holds {' '.join(sorted(held, key=Arch.parse)) or 'no GPU code'}"
    if not held or wanted - held:
        lacks = f", and lacks {' '.join(sorted(wanted - held))}" if wanted else ""
        return _answer("failed", holds + lacks)
    # Static NVIDIA libraries leave code in torch's files for cards that torch has none for.
    reported = asked.get("reported")
    if reported and wanted - set(reported):
        return _answer("failed", f"{holds}, but {asked['reason']} gives only {' '.join(reported)}")
    said = f"{asked['reason']} gives {' '.join(reported)}" if reported else "torch does not say"
    return _answer("passed", f"{holds}; {said}")


def _findings(checks: list[Check], first_call_seconds: float) -> list[Finding]:
    findings = [
        error(
            "check-failed",
            f"The check {check.id} failed: {check.reason}",
            _fix(check),
            [check.wheel],
        )
        for check in checks
        if check.status == "failed"
    ]
    if first_call_seconds > _SLOW_FIRST_CALL:
        findings.append(
            warning(
                "cuda-first-call-slow",
                f"The first CUDA call took {first_call_seconds:.0f} s: most likely the driver "
                "compiled PTX, because the wheel has no native code for this GPU.",
                "Build with --gpu local added.",
            )
        )
    return findings


def _fix(check: Check) -> str:
    if check.id.startswith("cuda-") and "this machine" in check.reason:
        return (
            "Run smoke on a machine with a GPU that the wheel is for, or leave out --require-gpu."
        )
    if check.id == "arch-list":
        return "Build with those architectures in --arch."
    if check.id in ("self-contained", "search-paths", "cudnn", "nvrtc", "lazy-libraries"):
        return "Repack the wheel as the build made it: repack --wheel FILE --libs FOLDER."
    return "Mend the cause and build again. --no-smoke delivers a wheel that cannot be run here."
