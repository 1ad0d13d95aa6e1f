"""The part of preflight that asks whether the build's tools can live with the workspace's path."""

import re
from collections.abc import Iterator
from pathlib import Path

from torchkiln.model.facts import Facts
from torchkiln.model.plan import Recipe
from torchkiln.model.results import Finding, error, warning

# CMake splits lists at the first, ccache expands the second, and build scripts lose the rest.
_FATAL = re.compile(r'[;$"`]')
# These end a word in flags: for the shell, for make, or after -Wl.
_SEPARATORS = re.compile(r"[\s,'()&|<>#*?\[\]]")


def unfit_for_flags(root: Path) -> str | None:
    """The first character that is, in words."""
    found = _FATAL.search(str(root)) or _SEPARATORS.search(str(root))
    return ("a space" if found[0] == " " else repr(found[0])) if found else None


def path_checks(facts: Facts, recipe: Recipe) -> Iterator[Finding]:
    """For the host. A container sees its own paths, and conda cannot serve such a workspace."""
    root = facts.workspace.root
    if recipe.builder != "host" or not (unfit := unfit_for_flags(root)):
        return
    has = f"The workspace {root} has {unfit} in its path"
    fix = "Set TORCHKILN_HOME to a folder with a plain name, or use --builder docker."
    if _FATAL.search(str(root)):
        yield error("workspace-path", f"{has}, which the host builder cannot take.", fix)
    else:
        yield warning("workspace-path", f"{has}. PyTorch's own build may fail on that.", fix)
