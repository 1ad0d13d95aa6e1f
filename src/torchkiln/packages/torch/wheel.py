"""For the tasks that need torch itself: smoke, LibTorch, and the base of a graft."""

from pathlib import Path

from torchkiln.catalog import libraries
from torchkiln.packages.loaders import loader_for
from torchkiln.packages.torch.package import TORCH, VERSION_FILE
from torchkiln.packages.wheel import PackageWheel, reading_wheels
from torchkiln.support.errors import refusal

__all__ = ["TorchWheel", "reading_wheels"]


class TorchWheel(PackageWheel):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if self.package is not TORCH:
            message = f"{path.name} is no torch wheel: it has no {VERSION_FILE}."
            raise refusal("wheel-not-torch", message, "Give a torch wheel.")

    def folders_with(self, library: str) -> list[str]:
        """Where a package finds this library once torch is installed, below site-packages."""
        folder, cuda = TORCH.library_folder, self.target.cuda
        if f"{folder}/{library}" in self.members:
            return [folder]
        if any(libraries.installs(each, library, cuda) for each in self.active_requirements):
            return libraries.pip_folders(library, cuda)
        # Official wheels put a hash in a copy's file name, and most leave its soname as it was.
        start, loader = f"{folder}/{library.partition('.')[0]}-", loader_for(self.target)
        copies = (loader.read(m) for name, m in self.members.items() if name.startswith(start))
        return [folder] if any(each and each.soname == library for each in copies) else []
