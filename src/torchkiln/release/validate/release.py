"""What the wheels of a folder must be to each other."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from torchkiln.model.config import MatrixConfig
from torchkiln.model.target import Target, numbers
from torchkiln.packages.wheel import PackageWheel
from torchkiln.smoke.results import CheckResult

# The variant, and the label that is a hash of the contents.
_VARIES_IN_A_RELEASE = re.compile(r"cpu|cu\d+|k[0-9a-f]{8}")


@dataclass(frozen=True)
class Release:
    """The wheels that differ only in their target, and the matrix that they should fill."""

    name: str
    wheels: tuple[PackageWheel, ...]
    # Empty if the config names no matrix.
    expected: tuple[Target, ...]

    @property
    def missing(self) -> list[Target]:
        return [t for t in self.expected if not any(wheel.serves(t) for wheel in self.wheels)]

    @property
    def axes(self) -> tuple[list[str], list[str], list[str]]:
        """Its Pythons, CUDA versions and platforms, also those without a wheel."""
        return _axes([*self.expected, *(wheel.target for wheel in self.wheels)])


def _axes(targets: Sequence[Target]) -> tuple[list[str], list[str], list[str]]:
    return (
        sorted({target.python for target in targets}, key=numbers),
        sorted({target.cuda for target in targets}, key=numbers),
        sorted({target.platform for target in targets}),
    )


def releases(wheels: Sequence[PackageWheel], matrix: MatrixConfig) -> list[Release]:
    groups: dict[str, list[PackageWheel]] = {}
    for wheel in wheels:
        groups.setdefault(_release_name(wheel), []).append(wheel)
    return [Release(name, tuple(group), _expected(group, matrix)) for name, group in groups.items()]


def _build(wheel: PackageWheel) -> str:
    return "".join(map(str, wheel.file_name.build)) if wheel.file_name else ""


def _release_name(wheel: PackageWheel) -> str:
    parts = (wheel.version.local or "").split(".")
    label = ".".join(part for part in parts if not _VARIES_IN_A_RELEASE.fullmatch(part))
    build = _build(wheel) and f"build {_build(wheel)}"
    return " ".join(filter(None, [wheel.package.name, wheel.version.public, label, build]))


def _expected(wheels: Sequence[PackageWheel], matrix: MatrixConfig) -> tuple[Target, ...]:
    """An axis that the config leaves open has the values that the wheels have."""
    if not (matrix.python or matrix.cuda or matrix.platform):
        return ()
    pythons, cudas, platforms = _axes([wheel.target for wheel in wheels])
    cells = product(
        matrix.python or pythons,
        matrix.cuda or cudas,
        [matrix.platform] if matrix.platform else platforms,
    )
    targets = (Target(*cell) for cell in cells)
    return tuple(target for target in targets if not matrix.excludes(target.name))


def check_matrix(release: Release) -> CheckResult:
    if not release.expected:
        return CheckResult("skipped", "the config names no matrix")
    if missing := [f"{target.name} on {target.platform}" for target in release.missing]:
        return CheckResult("failed", f"{release.name} has no wheel for {', '.join(missing)}")
    return CheckResult("passed", f"{release.name} has a wheel for each target of the config")


def check_siblings(wheel: PackageWheel, release: Release) -> CheckResult:
    """Lock tools read one wheel of a version, and take it for all."""
    key = wheel.version, wheel.target.platform
    siblings = [w for w in release.wheels if (w.version, w.target.platform) == key and w != wheel]
    if not siblings:
        return CheckResult("skipped", "no other wheel has this version")
    problems = [
        f"{other.path.name} {difference}"
        for other in siblings
        for difference in _differences(wheel, other)
    ]
    if problems:
        return CheckResult("failed", "; ".join(problems))
    names = ", ".join(other.target.name for other in siblings)
    return CheckResult("passed", f"it has the requirements, the commit and the patches of {names}")


def _differences(wheel: PackageWheel, other: PackageWheel) -> list[str]:
    own, theirs = set(wheel.requires), set(other.requires)
    found = [f"does not require {each}" for each in sorted(map(str, own - theirs))]
    found += [f"also requires {each}" for each in sorted(map(str, theirs - own))]
    if wheel.commit != other.commit:
        found.append("is of another commit")
    if wheel.provenance.get("patches", []) != other.provenance.get("patches", []):
        found.append("has other patches")
    return found
