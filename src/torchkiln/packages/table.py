"""The packages that torchkiln knows. Adding one takes its folder and a row here."""

from collections.abc import Collection

from packaging.utils import canonicalize_name

from torchkiln.catalog.libraries import is_named
from torchkiln.packages.package import Package, generic
from torchkiln.packages.torch.package import TORCH
from torchkiln.packages.torchaudio.package import TORCHAUDIO
from torchkiln.packages.torchvision.package import TORCHVISION

PACKAGES = {package.name: package for package in (TORCH, TORCHVISION, TORCHAUDIO)}
COMPANIONS = {name: package.companion for name, package in PACKAGES.items() if package.companion}


def package_for(name: str, paths: Collection[str] = ()) -> Package:
    """`paths` are a wheel's files. They give away a known package under another name, such as
    torch-nightly."""
    name = canonicalize_name(name)
    if name in PACKAGES:
        return PACKAGES[name]
    renamed = (each for each in PACKAGES.values() if each.version_file in paths)
    return next(renamed, generic(name))


def owner_of(library: str) -> Package | None:
    """The known package whose wheel has a shared library of this name."""
    return next((p for p in PACKAGES.values() if is_named(library, p.own_libraries)), None)
