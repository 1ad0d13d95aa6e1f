"""What PyTorch's build wants, by era."""

from torchkiln.catalog.rows import applying, load
from torchkiln.model.target import CPU, numbers


def _from(key: str, version: str) -> bool:
    return numbers(version) >= numbers(load("build")[key])


def has_cxx11_abi(version: str) -> bool:
    return _from("cxx11-abi-from", version)


def has_setup_command(version: str) -> bool:
    return not _from("setup-command-before", version)


def numpy_requirement(version: str) -> str:
    """The NumPy that goes with a wheel of this version."""
    return "numpy" if _from("numpy2-from", version) else "numpy<2"


def requires(torch: str, cuda: str) -> list[str]:
    return [row["requirement"] for row in applying(load("build")["requires"], torch, cuda)]


def mkl_requires(torch: str) -> list[str]:
    return [row["requirement"] for row in applying(load("build")["mkl-requires"], torch, CPU)]


def variables(torch: str, cuda: str) -> dict[str, str]:
    return {row["name"]: row["value"] for row in applying(load("build")["variables"], torch, cuda)}


def cxx_standard(torch: str) -> str:
    return str(applying(load("build")["cxx-standard"], torch, CPU)[0]["name"])


def gcc(torch: str) -> tuple[int, int]:
    row = applying(load("build")["gcc"], torch, CPU)[0]
    return row["oldest"], row["newest"]


def job_memory(torch: str, cuda: str) -> int:
    return int(applying(load("build")["job-memory"], torch, cuda)[0]["gibibytes"] * 2**30)


def copied() -> list[str]:
    return list(load("build")["copied"])
