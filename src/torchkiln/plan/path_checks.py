"""The part of preflight that asks whether the build's tools can live with the workspace's path."""

import re
from collections.abc import Iterator

from torchkiln.model.facts import Facts
from torchkiln.model.plan import Recipe
from torchkiln.model.results import Finding, error, warning

# CMake splits lists at the first, ccache expands the second, and build scripts lose the rest.
_FATAL = re.compile(r'[;$"`]')
# These end a word in flags: for the shell, for make, or after -Wl.
_SEPARATORS = re.compile(r"[\s,'()&|<>#*?\[\]]")


def path_checks(facts: Facts, recipe: Recipe) -> Iterator[Finding]:
    """A container sees its own paths, whatever the workspace's is."""
    root = facts.workspace.root
    fatal = _FATAL.search(str(root))
    if recipe.container or not (found := fatal or _SEPARATORS.search(str(root))):
        return
    has = f"The workspace {root} has {'a space' if found[0] == ' ' else repr(found[0])} in its path"
    fix = "Set TORCHKILN_HOME to a folder with a plain name, or use --builder docker."
    # The conda toolchain's folders go into LDFLAGS.
    if fatal or recipe.conda:
        yield error(
            "workspace-path", f"{has}, which the {recipe.builder} builder cannot take.", fix
        )
    else:
        yield warning(
            "workspace-path", f"{has}. Parts of PyTorch's build have failed on that.", fix
        )
