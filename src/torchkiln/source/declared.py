"""What a tree's wheel will require, read without running its setup.py."""

import ast
import tomllib
import warnings
from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement

from torchkiln.source.git.repository import Repository

_LIST = "install_requires"


def requirements(git: Repository, commit: str) -> list[str]:
    """Also those that setup.py adds only on some condition."""
    lines: list[str] = []
    # A file that does not parse is for the build to report.
    with suppress(ValueError, RecursionError):
        project = tomllib.loads((git.read(commit, "pyproject.toml") or b"").decode())
        lines += project.get("project", {}).get("dependencies", [])
    with (
        suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        nodes = list(ast.walk(ast.parse(git.read(commit, "setup.py") or b"")))
        given = [value for node in nodes for value in _added_by(node, {_LIST})]
        # As in install_requires=requirements.
        names = {_LIST, *(value.id for value in given if isinstance(value, ast.Name))}
        lines += (text for n in nodes for value in _added_by(n, names) for text in _texts(value))
    return [line for line in dict.fromkeys(lines) if _is_requirement(line)]


def _added_by(node: ast.AST, names: set[str]) -> list[ast.expr]:
    match node:
        case (
            ast.Assign(targets=[ast.Name(name)], value=value)
            | ast.AugAssign(target=ast.Name(name), value=value)
            | ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value)
            | ast.keyword(arg=str(name), value=value)
            | ast.Call(func=ast.Attribute(ast.Name(name), "append" | "extend"), args=[value])
        ) if name in names:
            return [value]
    return []


def _texts(value: ast.expr) -> Iterator[str]:
    match value:
        case ast.Constant(str(text)):
            yield text
        case ast.List(parts) | ast.Tuple(parts):
            yield from (text for part in parts for text in _texts(part))


def _is_requirement(line: str) -> bool:
    try:
        Requirement(line)
    except InvalidRequirement:
        return False
    return True
