"""What this machine has."""

import os
import platform
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import psutil

from torchkiln.builders import toolchain
from torchkiln.catalog import gpus
from torchkiln.model.arch import Arch
from torchkiln.model.facts import Compiler, Machine, Toolkit
from torchkiln.support import process

_NETWORK_VARIABLES = re.compile(r"(https?|no|all)_proxy|SSL_CERT_(FILE|DIR)|GIT_SSL_CAINFO", re.I)
_CONTAINER_MEMORY = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_CUDNN_HEADERS = ("/usr/include/cudnn.h", f"/usr/include/{platform.machine()}-linux-gnu/cudnn.h")
_GCC_MAJORS = range(20, 4, -1)
_PROBE_SECONDS = 30


def this_platform() -> str:
    system = platform.system().lower().replace("darwin", "macos")
    return f"{system}-{platform.machine().lower().replace('amd64', 'x86_64')}"


def local_gpus() -> tuple[Arch, ...]:
    def ask(field: str) -> tuple[str, ...]:
        argv = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
        outcome = process.run(argv, timeout=_PROBE_SECONDS)
        return outcome.tail if outcome.ok else ()

    found = {Arch.parse(line) for line in ask("compute_cap") if re.fullmatch(r"\d+\.\d", line)}
    # The drivers of the oldest cards do not know that field.
    return tuple(sorted(found or {chip for name in ask("name") for chip in gpus.chips(name)}))


def survey(cuda_home: Path | None, env: Mapping[str, str]) -> Machine:
    """`env` is the config's: the caller's own CC or CUDNN_* never steer a build."""
    git = shutil.which("git")
    toolkits = (_toolkit(home, env) for home in _toolkit_homes(cuda_home))
    return Machine(
        platform=this_platform(),
        glibc=platform.libc_ver()[1],
        cores=len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1,
        memory=_memory(),
        gpus=local_gpus(),
        compilers=_compilers(env),
        toolkits=tuple(filter(None, toolkits)),
        ccache=shutil.which("ccache"),
        tool_folders=(str(Path(git).parent),) if git else (),
        network_env={k: v for k, v in os.environ.items() if _NETWORK_VARIABLES.fullmatch(k)},
    )


def _memory() -> int:
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_MEMORY) if path.exists()]
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, limits))])


def _compilers(env: Mapping[str, str]) -> tuple[Compiler, ...]:
    pairs = [("cc", "c++"), *((f"gcc-{major}", f"g++-{major}") for major in _GCC_MAJORS)]
    if "CXX" in env:
        pairs = [(re.sub(r"clang\+\+", "clang", env["CXX"]).replace("g++", "gcc"), env["CXX"])]
    compilers = []
    for c_name, cxx_name in pairs:
        if cxx := shutil.which(cxx_name, path=env.get("PATH")):
            banner = process.run([cxx, "--version"], timeout=_PROBE_SECONDS)
            if banner.ok and (version := re.search(r"\s(\d+\.\d+\.\d+)", banner.text)):
                cc = shutil.which(c_name.replace("c++", "cc"), path=env.get("PATH")) or "cc"
                compilers.append(Compiler(cc, cxx, version[1], "clang" not in banner.text))
    return tuple(compilers)


def _toolkit_homes(cuda_home: Path | None) -> list[Path]:
    if cuda_home:
        return [cuda_home]
    homes = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    homes += sorted(Path("/usr/local").glob("cuda*"))
    if nvcc := shutil.which("nvcc"):
        homes.append(Path(nvcc).resolve().parent.parent)
    return list(dict.fromkeys(home.resolve() for home in homes))


def _toolkit(home: Path, env: Mapping[str, str]) -> Toolkit | None:
    nvcc = home / "bin" / "nvcc"
    banner = process.run([nvcc, "--version"], timeout=_PROBE_SECONDS)
    version = re.search(r"V(\d+\.\d+\.\d+)", banner.text)
    if not version:
        return None
    listing = process.run([nvcc, "--list-gpu-code"], timeout=_PROBE_SECONDS)
    header = home / "include" / "crt" / "host_config.h"
    limit = header.exists() and re.search(rb"gcc versions later than (\d+)", header.read_bytes())
    cudnn_headers = [home / "include" / "cudnn.h", *map(Path, _CUDNN_HEADERS)]
    return Toolkit(
        home=home,
        version=version[1],
        codes=tuple(re.findall(r"sm_\d+", listing.text)) if listing.ok else (),
        max_gcc=int(limit[1]) if limit else None,
        has_cudnn=any(name.startswith("CUDNN_") for name in env)
        or any(path.exists() for path in cudnn_headers),
    )


def system_library_folders() -> list[Path]:
    lines: list[str] = []
    process.run([shutil.which("ldconfig") or "/sbin/ldconfig", "-p"], on_line=lines.append)
    return toolchain.cached_folders(lines)


class LocalLibraries:
    def libraries_in(self, folder: Path) -> list[str]:
        is_readable = os.access(folder, os.R_OK) and folder.is_dir()
        return (
            sorted(path.name for path in folder.glob("*.so*") if path.is_file())
            if is_readable
            else []
        )

    def hand_over(self, library: Path) -> Path:
        return library
