"""Which release of torchvision and of torchaudio goes with which torch."""

from packaging.specifiers import SpecifierSet

from torchkiln.catalog import releases
from torchkiln.catalog.rows import applying, load
from torchkiln.model.target import Target, minor, numbers


def pairs(package: str) -> dict[str, str]:
    """The package's release for each of torch's, oldest first."""
    rows = load("packages")["releases"].items()
    return {torch: row[package] for torch, row in rows if package in row}


def release_for(package: str, torch: str) -> str | None:
    """For a version that is no release, the last one of its series."""
    known = pairs(package)
    of_series = [own for other, own in known.items() if minor(other) == minor(torch)]
    return known.get(torch) or (of_series[-1] if of_series else None)


def release_before(package: str, torch: str) -> str | None:
    """The last one for an earlier series of torch."""
    series = numbers(torch)[:2]
    earlier = [own for other, own in pairs(package).items() if numbers(other)[:2] < series]
    return earlier[-1] if earlier else None


def have_official_wheels(torch: str, target: Target) -> bool:
    rows = applying(load("packages")["without-wheels"], torch, target.cuda, target.platform)
    are_lacking = any(target.python in SpecifierSet(row.get("python", "")) for row in rows)
    return releases.has_official_wheel(torch, target) and not are_lacking
