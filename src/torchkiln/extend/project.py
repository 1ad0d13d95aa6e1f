"""What a package's source tree says of itself, read without running any of it."""

import re
import tomllib
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchkiln.model.values import PROJECT_NAME
from torchkiln.packages.table import COMPANIONS, PACKAGES
from torchkiln.source import declared
from torchkiln.source.git.repository import Repository
from torchkiln.support.errors import refusal

_NAME_IN_SETUP = re.compile(rf"""setup\(\s*name\s*=\s*['"]({PROJECT_NAME})['"]""", re.ASCII)
_NAME_IN_CFG = re.compile(rf"^name *= *({PROJECT_NAME}) *$", re.MULTILINE | re.ASCII)
_VERSION_IN_SETUP = re.compile(r"""^(?:version|VERSION) = ['"](\d[^'"]*)['"]""", re.MULTILINE)
# GPU code in these folders need not be the package's own.
_NOT_SHIPPED = re.compile(r"(^|/)(tests?|examples?|benchmarks?|docs?|third.?party)/")


@dataclass(frozen=True)
class Project:
    """The defaults are those of torchvision and torchaudio, which are planned without a clone."""

    name: str | None = None
    version: str | None = None
    has_setup_command: bool = True
    # Without torch and its companions, which a build must not take from an index.
    build_requires: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    has_kernels: bool = True


def read_project(git: Repository, commit: str) -> Project:
    paths = git.names("ls-tree", "-rz", "--name-only", commit)

    def text(path: str) -> str:
        return (git.read(commit, path) or b"").decode(errors="replace") if path in paths else ""

    try:
        tables = tomllib.loads(text("pyproject.toml"))
        system = tables.get("build-system", {})
        wanted = [Requirement(line) for line in system.get("requires", ())]
        is_setuptools = system.get("build-backend", "setuptools").startswith("setuptools")
        project: dict[str, Any] = dict(tables.get("project", {}))
        requires = tuple(declared.requirements(git, commit))
        for marker in filter(None, (Requirement(line).marker for line in requires)):
            marker.evaluate()  # Or one that makes no sense would fail the plan later.
    except (ValueError, TypeError, AttributeError, RecursionError) as problem:
        message = f"Its pyproject.toml or its requirements cannot be read: {problem}."
        raise refusal("package-unbuildable", message, "Correct it, with a patch.") from None
    if "setup.py" not in paths and not (system or project):
        raise refusal(
            "package-unbuildable",
            "The source has no setup.py, and no pyproject.toml that says how to build it.",
            "Give the folder that `pip install` would take.",
            [f"its top level: {' '.join(sorted({p.partition('/')[0] for p in paths})[:30])}"],
        )
    marked = (name for name, each in COMPANIONS.items() if set(each.marks) & set(paths))
    named = _NAME_IN_SETUP.search(text("setup.py")) or _NAME_IN_CFG.search(text("setup.cfg"))
    name = str(next(marked, None) or project.get("name") or (named[1] if named else ""))
    literal = _VERSION_IN_SETUP.search(text("setup.py"))
    return Project(
        name=canonicalize_name(name) if re.fullmatch(PROJECT_NAME, name) else None,
        version=_public(project.get("version") or text("version.txt") or (literal and literal[1])),
        has_setup_command="setup.py" in paths and is_setuptools,
        build_requires=tuple(str(r) for r in wanted if canonicalize_name(r.name) not in PACKAGES),
        requires=requires,
        has_kernels=any(path.endswith(".cu") and not _NOT_SHIPPED.search(path) for path in paths),
    )


def _public(version: object) -> str | None:
    try:
        return Version(str(version)).public
    except InvalidVersion:
        return None
