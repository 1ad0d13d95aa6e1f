"""What this machine has."""

import os
import platform
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import psutil

from torchkiln.builders import toolchain, visual_studio
from torchkiln.catalog import gpus, windows
from torchkiln.formats import elf
from torchkiln.model.arch import Arch
from torchkiln.model.facts import Compiler, Machine, Toolkit
from torchkiln.support import process

_NETWORK_VARIABLES = re.compile(r"(https?|no|all)_proxy|SSL_CERT_(FILE|DIR)|GIT_SSL_CAINFO", re.I)
_CONTAINER_MEMORY = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SYSTEM_HEADERS = ("/usr/include", f"/usr/include/{platform.machine()}-linux-gnu")
_LIBRARY_VARIABLES = re.compile(r"(CUDNN|NCCL)_(LIB_DIR|LIBRARY|ROOT(_DIR)?)|MAGMA_HOME")
_NVIDIA_LIBRARIES = ("libcudart.so", "libcublas.so", "libcudnn.so", "libnccl.so", "libmagma.so")
_TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_SWAPS = Path("/proc/swaps")
_BOARD = Path("/proc/device-tree/model")
_SHARED_LIBRARY = re.compile(r"\.(so|dylib$|dll$)", re.IGNORECASE)
_GCC_MAJORS = range(20, 4, -1)
_PROBE_SECONDS = 30


def this_platform() -> str:
    system = platform.system().lower().replace("darwin", "macos")
    return f"{system}-{platform.machine().lower().replace('amd64', 'x86_64')}"


def _nvidia_smi(field: str) -> tuple[str, ...]:
    argv = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    outcome = process.run(argv, timeout=_PROBE_SECONDS)
    return outcome.tail if outcome.ok else ()


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if os.access(path, os.R_OK) and path.is_file() else ""


def local_gpus() -> tuple[Arch, ...]:
    lines = _nvidia_smi("compute_cap")
    if found := {Arch.parse(line) for line in lines if re.fullmatch(r"[1-9]\d?\.\d", line)}:
        return tuple(sorted(found))
    # The drivers of the oldest cards do not know that field, and a Jetson may have no nvidia-smi.
    names = _nvidia_smi("name") or ([_text(_BOARD)] if _l4t() else [])
    return tuple(sorted({chip for name in names for chip in gpus.chips(name)}))


def _l4t() -> str | None:
    found = re.search(r"R(\d+) \(release\), REVISION: (\d+)", _text(_TEGRA_RELEASE))
    return found and f"{found[1]}.{found[2]}"


def _driver() -> str | None:
    return next((line for line in _nvidia_smi("driver_version") if line[:1].isdigit()), None)


def survey(cuda_home: Path | None, env: Mapping[str, str]) -> Machine:
    """`env` is the config's: the caller's own CC or CUDNN_* never steer a build."""
    git = shutil.which("git")
    toolkits = tuple(filter(None, (_toolkit(home, env) for home in _toolkit_homes(cuda_home))))
    cards, l4t = local_gpus(), _l4t()
    return Machine(
        platform=this_platform(),
        glibc=platform.libc_ver()[1],
        cores=len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1,
        memory=_memory(),
        gpus=cards,
        compilers=() if psutil.WINDOWS else _compilers(env),
        toolkits=toolkits,
        tool_folders=(str(Path(git).parent),) if git else (),
        network_env={k: v for k, v in os.environ.items() if _NETWORK_VARIABLES.fullmatch(k)},
        # A Jetson's driver is numbered like its system, not like a card's.
        driver=_driver() if cards and not l4t else None,
        l4t=l4t,
        foreign_libraries=_foreign_libraries(toolkits, env),
        swap=_swap(),
        macos=platform.mac_ver()[0] or None,
        toolsets=visual_studio.toolsets() if psutil.WINDOWS else (),
        nvtx=_nvtx(env) if psutil.WINDOWS else None,
    )


def _foreign_libraries(toolkits: tuple[Toolkit, ...], env: Mapping[str, str]) -> dict[Path, str]:
    places = [Path(text) for name, text in env.items() if _LIBRARY_VARIABLES.fullmatch(name)]
    homes = [*places, *(toolkit.home for toolkit in toolkits)]
    folders = [home / name for home in homes for name in ("", "lib", "lib64")]
    paths = [*places, *(folder / name for folder in folders for name in _NVIDIA_LIBRARIES)]
    cpus = {path: _cpu_of(path) for path in paths if os.access(path, os.R_OK) and path.is_file()}
    own = this_platform().partition("-")[2]
    return {path: cpu for path, cpu in cpus.items() if cpu and cpu != own}


def _cpu_of(library: Path) -> str | None:
    with library.open("rb") as file:
        return elf.cpu_of(lambda offset, size: os.pread(file.fileno(), size, offset))


def _memory() -> int:
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_MEMORY) if path.exists()]
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, limits))])


def _swap() -> int:
    rows = [line.split() for line in _text(_SWAPS).splitlines()[1:]]
    return sum(int(row[2]) << 10 for row in rows if not row[0].startswith("/dev/zram"))


def _installed(name: str) -> Path:
    """Where NVIDIA's installer for Windows puts something."""
    return Path(os.environ["PROGRAMFILES"], windows.folder(name))


def _nvtx(env: Mapping[str, str]) -> Path | None:
    named = env.get("NVTOOLSEXT_PATH") or os.environ.get("NVTOOLSEXT_PATH")
    home = Path(named) if named else _installed("nvtx")
    return home if any(home.glob("lib/x64/nvToolsExt*.lib")) else None


def _compilers(env: Mapping[str, str]) -> tuple[Compiler, ...]:
    pairs = [("cc", "c++"), *((f"gcc-{major}", f"g++-{major}") for major in _GCC_MAJORS)]
    if psutil.MACOS:
        pairs = [("clang", "clang++")]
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
    if psutil.WINDOWS:
        homes += [Path(text) for name, text in os.environ.items() if "CUDA_PATH_V" in name]
        homes += sorted(_installed("toolkits").glob("v*"))
    else:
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
    header = _text(home / "include" / "crt" / "host_config.h")
    limit = re.search(r"gcc versions later than (\d+)", header)
    named = [Path(env[name]) for name in ("CUDNN_INCLUDE_DIR",) if name in env]
    named += [
        Path(env[name], "include") for name in ("CUDNN_ROOT", "CUDNN_ROOT_DIR") if name in env
    ]
    folders = named or [home / "include", *map(Path, _SYSTEM_HEADERS)]
    cudnn = next((folder for folder in folders if os.access(folder / "cudnn.h", os.R_OK)), None)
    return Toolkit(
        home=home,
        version=version[1],
        codes=tuple(re.findall(r"sm_\d+", listing.text)) if listing.ok else (),
        max_gcc=int(limit[1]) if limit else None,
        has_cudnn=any(name.startswith("CUDNN_") for name in env) or bool(cudnn),
        cudnn_version=_cudnn_version(cudnn) if cudnn else None,
        msvc=_accepted_msvc(header),
    )


def _accepted_msvc(header: str) -> str | None:
    """Toolset 14.NN has the _MSC_VER 19NN."""
    found = re.search(r"_MSC_VER < (\d+) \|\| _MSC_VER (>=?) (\d+)", header)
    if not found:
        return None
    oldest, newest = (f"{int(n) // 100 - 5}.{int(n) % 100}" for n in (found[1], found[3]))
    return f">={oldest},{'<' if found[2] == '>=' else '<='}{newest}"


def _cudnn_version(headers: Path) -> str | None:
    text = _text(headers / "cudnn_version.h") + _text(headers / "cudnn.h")
    parts = re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) +(\d+)", text)
    return ".".join(parts[:3]) or None


def system_library_folders() -> list[Path]:
    if not psutil.LINUX:
        return []
    lines: list[str] = []
    process.run([shutil.which("ldconfig") or "/sbin/ldconfig", "-p"], on_line=lines.append)
    return toolchain.cached_folders(lines)


class LocalLibraries:
    def libraries_in(self, folder: Path) -> list[str]:
        is_readable = os.access(folder, os.R_OK) and folder.is_dir()
        paths = folder.iterdir() if is_readable else []
        return sorted(p.name for p in paths if _SHARED_LIBRARY.search(p.name) and p.is_file())

    def hand_over(self, library: Path) -> Path:
        return library
