"""What a source tree says of itself."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from torchkiln.catalog import build
from torchkiln.model.facts import Tree
from torchkiln.source.git import Repository
from torchkiln.support.errors import refusal

_VERSION_LITERAL = re.compile(r"""^version = ['"](\d[^'"]*)['"]""", re.MULTILINE)


def top_level(git: Repository, commit: str) -> list[str]:
    return git.names("ls-tree", "-z", "--name-only", commit)


def tree_of_release(release: str) -> Tree:
    """What the catalog knows, for a plan that needs no clone."""
    return Tree(release, build.has_setup_command(release), can_use_mkl=True)


def read_tree(git: Repository, commit: str) -> Tree:
    def text(path: str) -> str:
        return (git.read(commit, path) or b"").decode(errors="replace")

    literal = _VERSION_LITERAL.search(text("setup.py"))
    try:
        version = Version(text("version.txt").strip() or (literal[1] if literal else "")).public
        build_system = tomllib.loads(text("pyproject.toml")).get("build-system", {})
        requires = tuple(str(Requirement(each)) for each in build_system.get("requires", ()))
    except ValueError as problem:
        raise refusal(
            "source-not-pytorch",
            "The source does not look like PyTorch: it needs a version in version.txt or "
            "setup.py, and a readable pyproject.toml if it has one.",
            "Give the top folder of a PyTorch tree as the source.",
            [str(problem), f"its top level: {' '.join(top_level(git, commit)[:30])}"],
        ) from None
    return Tree(
        version=version,
        # setup.py lives on as a stub in trees that have left setuptools.
        has_setup_command=build_system.get("build-backend", "setuptools").startswith("setuptools"),
        can_use_mkl=any(
            git.find(f"{commit}:{folder}/FindMKL.cmake")
            for folder in ("cmake/Modules", "aten/cmake", "aten/src/ATen/cmake")
        ),
        build_requires=requires,
    )
