"""Installs a wheel in a fresh environment, away from any source, and tries it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchkiln.builders import pythons
from torchkiln.catalog import build, libraries
from torchkiln.model.arch import Arch, spell
from torchkiln.model.config import is_on
from torchkiln.model.results import Check, Finding
from torchkiln.model.workspace import Workspace
from torchkiln.support import events, files, process
from torchkiln.verify import judge, probing
from torchkiln.verify.installed import Installed
from torchkiln.verify.probing import Answer, answer
from torchkiln.wheels.torch_wheel import TorchWheel

_ON_CPU = (
    *("import", "version", "commit", "arch-list", "cxx-abi", "features"),
    *("matmul", "backward", "convolution", "svd", "numpy", "distributed"),
)
_ON_GPU = (
    *("cuda-tensor", "cuda-blas", "cuda-convolution", "cuda-rnn", "cuda-svd", "cuda-fft"),
    *("cuda-nvrtc", "cuda-nccl"),
)
# self-contained sees what these load. Those after them load other libraries on purpose.
_WATCHED = (*_ON_CPU, *_ON_GPU, "cudnn", "nvrtc", "lazy-libraries")
_COMPILING = ("extension", "compile", "cuda-compile")
_PROBED = (*_WATCHED, "library-names", "openmp", *_COMPILING, "cuda-errors")
CHECKS = (*_PROBED, "self-contained", "search-paths")
# The build's switches that ask for a feature.
_FEATURES = {
    "USE_MKLDNN": "oneDNN",
    "USE_XNNPACK": "XNNPACK",
    "USE_DISTRIBUTED": "distributed",
    "USE_CUDNN": "cuDNN",
    "USE_MAGMA": "MAGMA",
    "USE_NCCL": "NCCL",
}
_TIMEOUT_SECONDS = 30 * 60
_KEPT_VARIABLES = ("PATH", "CUDA_VISIBLE_DEVICES", "OPENBLAS_CORETYPE")


@dataclass(frozen=True)
class Trial:
    """What the wheel is held to, and where."""

    arch: tuple[Arch, ...] = ()
    require_gpu: bool = False
    gpus: tuple[Arch, ...] = ()
    # For libraries that the wheel leaves to the system.
    library_folders: tuple[Path, ...] = ()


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
            answers |= _from_files(answers, wheel, installed, trial)
        else:
            said = " ".join(line for line in installation.tail if line.startswith("ERROR"))
            reason = f"pip could not install it: {said or installation.text}"
            answers = {"import": answer("failed", reason)}
    not_run = answer("skipped", "torch does not import")
    checks = [
        Check(name, each["status"], each["reason"], wheel.target.name, str(wheel.path))
        for name in CHECKS
        for each in [answers.get(name, not_run)]
    ]
    return checks, [*judge.failures(checks), *judge.doubts(answers)]


def _spec(wheel: TorchWheel, installed: Installed, trial: Trial) -> dict[str, Any]:
    gpus = trial.gpus if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") else ()
    nvrtc = [name for name in installed.needed if name.startswith("libnvrtc")]
    flags = wheel.provenance.get("flags", {})
    features = [name for flag, name in _FEATURES.items() if is_on(flags.get(flag, "0"))]
    obstacle = None
    if not wheel.target.has_cuda:
        obstacle = "it is a CPU wheel" + ("" if gpus else ", and this machine has no GPU")
    elif gpus and installed.gpu_code and not any(_runs_on(installed.gpu_code, gpu) for gpu in gpus):
        obstacle = f"it has no code for this machine's GPU ({spell(gpus)})"
    return {
        "version": str(wheel.version),
        "cuda": wheel.target.cuda,
        "has_cuda": wheel.target.has_cuda,
        "has_gpu": bool(gpus),
        "gpu_obstacle": obstacle,
        # A CPU wheel beside a GPU has left nothing untested.
        "gpu_is_missed": wheel.target.has_cuda or not gpus,
        "require_gpu": trial.require_gpu,
        "features": features + ["MKL"] * (flags.get("BLAS") == "MKL"),
        "numpy": is_on(flags.get("USE_NUMPY", "1")),
        "nvrtc": installed.locate(nvrtc[0]) if nvrtc else None,
        "nvidia": list(filter(libraries.is_nvidia, installed.needed)),
        "openmp": list(filter(libraries.is_openmp, installed.needed)),
        "lazy": [str(installed.site / p) for p in installed.own if libraries.is_lazy(Path(p).name)],
        "cxx_standard": f"-std=c++{build.cxx_standard(wheel.version.public)}",
    }


def _runs_on(codes: set[str], gpu: Arch) -> bool:
    return any(
        code.capability <= gpu.capability if code.ptx else code.runs_natively_on(gpu)
        for code in map(Arch.parse, codes)
    )


def _probe(python: Path, spec: dict[str, Any], trial: Trial, scratch: Path) -> dict[str, Answer]:
    folder = scratch / "probe"
    probing.lay_out(folder, spec)
    # The driver may be found only through the caller's path. If a library on it wins over one of
    # the wheel's, self-contained says so.
    library_path = [os.environ.get("LD_LIBRARY_PATH", ""), *map(str, trial.library_folders)]
    env = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    env |= {"HOME": str(folder), "LD_LIBRARY_PATH": ":".join(filter(None, library_path))}
    env |= {"TMPDIR": str(folder), "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    env |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "USER": "torchkiln"}
    env |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return probing.probe(
        _PROBED,
        lambda args: process.run([python, *args], cwd=folder, env=env, timeout=_TIMEOUT_SECONDS),
        folder,
    )


def _from_files(
    answers: dict[str, Answer], wheel: TorchWheel, installed: Installed, trial: Trial
) -> dict[str, Answer]:
    """The checks that the files have a say in, even if torch does not import."""
    mapped = {path for name in _WATCHED for path in answers.get(name, {}).get("mapped", [])}
    imports = answers["import"]["status"] == "passed"
    asked = answers.get("arch-list", {})
    judged = {
        "self-contained": judge.self_contained(installed, sorted(mapped), imports),
        "search-paths": judge.search_paths(installed),
        "cxx-abi": judge.cxx_abi(installed, answers.get("cxx-abi")),
        "arch-list": judge.arch_list(wheel, installed.gpu_code, asked, trial.arch),
    }
    return {name: each for name, each in judged.items() if each}
