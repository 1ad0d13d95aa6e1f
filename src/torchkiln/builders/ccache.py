"""The compiler cache's program, which all builders share."""

from torchkiln.builders import conda_forge
from torchkiln.catalog import conda
from torchkiln.model.workspace import Workspace
from torchkiln.support import events, store
from torchkiln.support.errors import refusal

# Not the machine's: a team gets each other's hits only from one version.
_SPEC = "ccache 4.14.*"


def install(workspace: Workspace) -> None:
    prefix = workspace.tools / "ccache"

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
        return store.Stored(prefix / "bin" / "ccache")

    store.once(prefix, make)
