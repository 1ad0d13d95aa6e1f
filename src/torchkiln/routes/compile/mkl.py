"""Keeps MKL in the build tree. Its path is in most compile commands, and in the environment that
installs it, that path would change with the Python."""

import os
import shutil

from torchkiln.builders import pythons
from torchkiln.builders.base import Recipe
from torchkiln.support import files, store


def is_linked(recipe: Recipe) -> bool:
    return any(name.startswith("mkl") for name in recipe.build_requires)


def licence_files(recipe: Recipe) -> dict[str, bytes]:
    """By their path under `licenses/`. MKL is linked statically, so the repack cannot find them."""
    packages = pythons.packages_of(recipe.environment, recipe.target.python)
    found = packages.glob("mkl_static-*.dist-info/**/LICENSE*")
    return {f"mkl-static/{path.name}": path.read_bytes() for path in sorted(found)}


def link_into_tree(recipe: Recipe) -> None:
    folder = recipe.tree.mkl
    # Where a wheel's data files go: on Windows, under Library.
    prefix = files.nearest_existing(recipe.environment / "Library")

    def link() -> store.Stored:
        for part in ("include", "lib"):
            not_python = shutil.ignore_patterns("python*", "site")
            shutil.copytree(prefix / part, folder / part, True, not_python, os.link)
        return store.Stored(folder / "include" / "mkl.h")

    store.once(folder, link)
