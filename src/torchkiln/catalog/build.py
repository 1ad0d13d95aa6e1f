"""What PyTorch's build wants, by version."""

from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

from torchkiln.catalog.rows import Row, applying, load
from torchkiln.model.target import CPU, USUAL_PLATFORM, numbers

Change = Literal[
    "numpy2",
    "numpy2-on-main",
    "build-backend",
    "forwarding",
    "no-prefix-gone",
    "python-runs-cmake",
    "cmake-compiles-all",
    "cxxflags",
    "cuda-launcher",
    "find-mkl",
    "static-cuda",
    "wholly-static-cuda",
    "cusparselt",
    "ninja-on-windows",
    "nvtx-headers",
    "distributed-everywhere",
]


@dataclass(frozen=True)
class Flags:
    variable: str
    words: str
    switches: tuple[str, ...]
    is_for_gcc: bool


@dataclass(frozen=True)
class Rewrite:
    why: str
    path: str
    old: str
    new: str

    @property
    def key(self) -> str:
        """For fingerprints, in the form that stored commits have."""
        return f"Rewrite(why={self.why!r}, path={self.path!r}, old={self.old!r}, new={self.new!r})"


@dataclass(frozen=True)
class Oldest:
    macos: str
    pytorch: str
    python: str


@dataclass(frozen=True)
class Mac:
    last_cuda: str
    last_with_cuda: str
    # For each CPU.
    oldest: dict[str, Oldest]


def mac() -> Mac:
    table = load("build")["mac"]
    oldest = {cpu: Oldest(**row) for cpu, row in table["oldest"].items()}
    return Mac(table["last-cuda"], table["last-with-cuda"], oldest)


def has(change: Change, version: str) -> bool:
    return numbers(version) >= numbers(load("build")["from"][change])


def _rows(
    section: str, table: str, torch: str, cuda: str = CPU, platform: str = USUAL_PLATFORM
) -> list[Row]:
    return applying(load("build")[section][table], torch, cuda, platform)


def has_cxx11_abi(version: str, cuda: str = CPU, platform: str = USUAL_PLATFORM) -> bool:
    return bool(_rows("compile", "cxx11-abi", version, cuda, platform))


def _has_numpy2(version: str) -> bool:
    return has("numpy2-on-main" if Version(version).is_prerelease else "numpy2", version)


def numpy_requirement(version: str) -> str:
    """The NumPy that goes with a wheel of this version."""
    return "numpy" if _has_numpy2(version) else "numpy<2"


def requires(torch: str, cuda: str) -> list[str]:
    rows = _rows("packages", "requires", torch, cuda)
    return [row["requirement"] for row in rows if row.get("numpy2") in (None, _has_numpy2(torch))]


def mkl_requires(torch: str) -> list[str]:
    return [row["requirement"] for row in _rows("packages", "mkl", torch)]


def variables(torch: str, cuda: str, platform: str) -> dict[str, str]:
    rows = _rows("environment", "variables", torch, cuda, platform)
    return {row["name"]: row["value"] for row in rows}


def blas(torch: str, platform: str) -> str:
    return str(_rows("environment", "blas", torch, CPU, platform)[0]["name"])


def static_variables(torch: str, cuda: str) -> dict[str, str]:
    return {row["name"]: row["value"] for row in _rows("environment", "static", torch, cuda)}


def flags(torch: str, platform: str) -> list[Flags]:
    return [
        Flags(row["name"], row["words"], tuple(row.get("for", ())), row.get("gcc-only", False))
        for row in _rows("environment", "flags", torch, CPU, platform)
    ]


def negations() -> dict[str, str]:
    """For each switch that old trees spell otherwise, such as USE_CUDA, its NO_CUDA."""
    names = load("build")["environment"]["negated"]
    return {name: f"NO_{name.partition('_')[2]}" for name in names}


def on_when_set() -> list[str]:
    return list(load("build")["environment"]["on-when-set"])


def unforwarded() -> list[str]:
    return list(load("build")["environment"]["unforwarded"])


def cxx_standard(torch: str) -> str:
    return str(_rows("compile", "cxx-standard", torch)[0]["name"])


def period_gcc(torch: str) -> int:
    return int(_rows("compile", "period-gcc", torch)[0]["newest"])


def job_memory(torch: str, cuda: str) -> int:
    return int(_rows("compile", "job-memory", torch, cuda)[0]["gibibytes"] * 2**30)


def least_disk() -> int:
    return int(load("build")["compile"]["least-disk"] * 1e9)


def usual_disk(torch: str, cuda: str) -> int:
    return int(_rows("compile", "usual-disk", torch, cuda)[0]["gigabytes"] * 1e9)


def most_archs() -> int:
    return int(load("build")["compile"]["most-archs"])


def copied() -> list[str]:
    return list(load("build")["compile"]["copied"])


def mirrored() -> list[str]:
    return list(load("build")["compile"]["mirrored"])


def rewrites(torch: str) -> list[Rewrite]:
    rows = applying(load("build")["compile"]["rewrites"], torch, CPU)
    return [Rewrite(row["why"], row["path"], row["old"], row["new"]) for row in rows]
