"""torch and its requirements, installed once and then linked to wherever a package needs them.
They take gigabytes, and pip takes minutes."""

import shutil
from collections.abc import Callable
from pathlib import Path

from torchkiln.builders import pythons
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.workspace import Workspace
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.smoke import user_tests
from torchkiln.support import events, files, progress, store
from torchkiln.support.errors import failure


def link_torch(
    torch: TorchWheel, create: Callable[[Path], Path], site: Path, workspace: Workspace
) -> None:
    """Replaces the folder `site`. `create` makes an environment, and gives its Python."""
    slot = workspace.stage("installed", fingerprint(torch.target, torch.version.public))
    home = slot / torch.identity[:16]

    def install() -> store.Stored:
        events.step("install", f"{torch.path.name}, for its packages")
        with progress.reporting("install", "installing torch and its requirements"):
            outcome = pythons.pip_install(create(home), [torch.path, torch.numpy])
        if not outcome.ok:
            message = (
                f"pip could not install {torch.path.name}: {user_tests.pip_error(outcome.tail)}"
            )
            fix = "Check the network and your pip configuration, and run the command again."
            raise failure("build-requires-unavailable", message, fix, outcome.tail[-15:])
        return store.Stored(pythons.packages_of(home, torch.target.python) / "torch/version.py")

    with files.locked(slot):
        # Each patch and each label is another wheel, so only the last is kept.
        for other in set(slot.glob("*/")) - {home}:
            files.remove(other)
        store.once(home, install)
        files.remove(site)
        shutil.copytree(pythons.packages_of(home, torch.target.python), site, copy_function=_link)


def _link(source: str, destination: str) -> None:
    try:
        Path(destination).hardlink_to(source)
    except OSError:
        # A folder of the workspace may lie on another disk.
        shutil.copy2(source, destination)
