"""PyTorch's releases, and what their official wheels are like."""

import re
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from torchkiln.catalog.rows import Row, applying, load
from torchkiln.model.target import CPU, USUAL_PLATFORM, Target, minor, numbers


@dataclass(frozen=True)
class Series:
    minor: str
    pythons: tuple[str, ...]
    default_python: str
    # The first is the default.
    cudas: tuple[str, ...]
    triton: str | None
    gigabytes: float | None


def upstream() -> str:
    return str(load("releases")["upstream"])


def index(variant: str) -> str:
    return f"{load('releases')['index']}{variant}/"


def top_level() -> list[str]:
    return list(load("releases")["top-level"])


def commits() -> dict[str, str]:
    return dict(load("releases")["commits"])


def all_series() -> list[Series]:
    return [
        Series(
            row["minor"],
            tuple(row["python"]),
            row["default-python"],
            tuple(row["cuda"]),
            row.get("triton"),
            row.get("gigabytes"),
        )
        for row in load("releases")["series"]
    ]


def series_of(version: str) -> Series:
    """The nearest minor release: the last that is not newer than `version`."""
    known = all_series()
    older = [series for series in known if numbers(series.minor) <= numbers(version)[:2]]
    return older[-1] if older else known[0]


def release_at(ref: str) -> str | None:
    """The release that a tag, or a hash of at least seven digits, names."""
    is_hash = re.fullmatch(r"[0-9a-fA-F]{7,40}", ref)
    for version, commit in commits().items():
        if ref == tag(version) or (is_hash and commit.startswith(ref.lower()[: len(commit)])):
            return version
    return None


def tag(release: str) -> str:
    odd = (name for name, version in load("releases")["tags"].items() if version == release)
    return next(odd, f"v{release}")


def last_release(series: Series) -> str:
    return [version for version in commits() if minor(version) == series.minor][-1]


def is_newer_than_catalog(version: str) -> bool:
    return numbers(version)[:2] > numbers(all_series()[-1].minor)


def has_official_wheel(version: str, target: Target) -> bool:
    series = series_of(version)
    return (
        series.minor == minor(version)
        and version not in load("releases")["without-wheels"]
        and bool(_wheels_row(version, target))
        and target.python in series.pythons
        and target.cuda in (CPU, *series.cudas)
    )


def is_on_pypi(version: str, target: Target) -> bool:
    variant = _wheels_row(version, target).get("pypi")
    return target.cuda == (series_of(version).cudas[0] if variant == "default" else variant)


def has_cuda_wheels(version: str, platform: str) -> bool:
    series = series_of(version)
    targets = (Target(series.default_python, cuda, platform) for cuda in series.cudas)
    return any(_wheels_row(version, target) for target in targets)


def _wheels_row(version: str, target: Target) -> Row:
    rows = applying(load("releases")["wheels"], version, target.cuda, target.platform)
    return next((row for row in rows if target.python in SpecifierSet(row.get("python", ""))), {})


def wheel_gigabytes(version: str, target: Target) -> float:
    is_measured = target.platform == USUAL_PLATFORM and is_on_pypi(version, target)
    measured = series_of(version).gigabytes if is_measured else None
    return measured or float(load("releases")["gigabytes"]["cuda" if target.has_cuda else "cpu"])


def triton(version: str) -> str | None:
    """What the official CUDA wheel for Linux x86_64 requires of Triton."""
    if is_newer_than_catalog(version):
        return None
    special: str | None = load("releases")["triton"].get(version)
    return special or series_of(version).triton
