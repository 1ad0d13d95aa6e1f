"""Names that patched Python uses and nothing defines. They fail only when their line is run."""

import ast
import warnings
from collections.abc import Callable, Iterable

from torchkiln.catalog import graft
from torchkiln.model.patch import Patch
from torchkiln.model.results import Finding, warning
from torchkiln.support import bounds

# Gives a file's contents, or None if there is no such file.
Read = Callable[[str], bytes | None]


def undefined_names(patches: Iterable[Patch], before: Read, after: Read) -> list[Finding]:
    """Only those that the patches bring in: PyTorch defines some of its own at run time."""
    findings = []
    for path in sorted({path for patch in patches for path in patch.paths}):
        if not path.endswith(".py") or graft.judge(path).action == "leave-out":
            continue
        if not (uses := _uses(after(path))):
            continue
        known = {name for _, name in _uses(before(path))}
        if new := [(line, name) for line, name in uses if name not in known]:
            names = ", ".join(dict.fromkeys(name for _, name in new))
            findings.append(
                warning(
                    "patch-undefined-name",
                    f"With the patches, {path} uses {names}, which nothing there defines.",
                    "Import or define it in the patch, or correct its spelling.",
                    [f"{path}:{line}: {name}" for line, name in new],
                )
            )
    return findings


def _uses(source: bytes | None) -> list[tuple[int, str]]:
    """The line and the name of each. Of a file that our own Python cannot parse, none."""
    if not source or len(source) > bounds.PARSED_PYTHON.most:
        return []
    # Late: most commands have no Python patch.
    from pyflakes import checker, messages

    try:
        with warnings.catch_warnings(action="ignore"):
            # `__path__` is defined in any file of this name.
            found = checker.Checker(ast.parse(source), filename="__init__.py").messages
    except (SyntaxError, ValueError, RecursionError):
        return []
    kinds = messages.UndefinedName, messages.UndefinedLocal
    return sorted((each.lineno, each.message_args[0]) for each in found if isinstance(each, kinds))
