"""The compiler cache's program, which all builders share."""

import sys
from contextlib import suppress

from torchkiln.builders import conda_forge
from torchkiln.catalog import conda
from torchkiln.model.workspace import CCACHE_AS_NVCC, Workspace, ccache_program
from torchkiln.support import events, store
from torchkiln.support.errors import refusal

# Not the machine's: a team gets each other's hits only from one version, which is the newest of
# these that a platform has.
_SPEC = "ccache >=4.4,<4.15"


def install(workspace: Workspace) -> None:
    prefix, is_windows = workspace.tools / "ccache", sys.platform == "win32"

    def make() -> store.Stored:
        events.step("image", f"installing {_SPEC} from conda-forge")
        try:
            # It is mounted into images, which may be as old as CentOS 7.
            conda_forge.install([_SPEC], prefix, workspace, glibc=conda.oldest_glibc())
        except conda_forge.Unavailable as problem:
            raise refusal(
                "toolchain-unavailable",
                "The compiler cache could not be installed from conda-forge.",
                f"Check the network. {conda_forge.MIRROR_HINT}",
                problem.lines,
            ) from None
        return store.Stored(workspace.tools / ccache_program(is_windows))

    store.once(prefix, make)
    if not is_windows:
        link = workspace.tools / CCACHE_AS_NVCC
        link.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to("../bin/ccache")
