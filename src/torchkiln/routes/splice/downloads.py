"""What a compile needs that is in neither the source nor the wheel."""

import json
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from torchkiln.builders import conda_forge, pythons
from torchkiln.catalog import build, splice
from torchkiln.formats.wheel import Wheel
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.workspace import Workspace
from torchkiln.packages.download import Downloads
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.routes.splice.refusals import COMPILE_INSTEAD
from torchkiln.support import events, store
from torchkiln.support.errors import refusal


def from_conda_forge(specs: Sequence[str], workspace: Workspace, glibc: str | None = None) -> Path:
    prefix = workspace.toolchain(fingerprint(specs))

    def install() -> store.Stored:
        events.step("splice", f"installing {', '.join(specs)} from conda-forge")
        try:
            packages = conda_forge.install(specs, prefix, workspace, glibc=glibc)
        except conda_forge.Unavailable as problem:
            raise refusal(
                "splice-impossible",
                f"To match the official build, a splice needs {specs[0]}, and that could not be "
                "installed from conda-forge.",
                f"Check the network. {conda_forge.MIRROR_HINT} {COMPILE_INSTEAD}",
                problem.lines,
            ) from None
        (prefix / "packages.json").write_text(json.dumps(packages, indent=1, sort_keys=True))
        return store.Stored(prefix / "packages.json")

    store.once(prefix, install)
    return prefix


def python_headers(torch: TorchWheel, workspace: Workspace) -> Path:
    python = pythons.interpreter(torch.target.python, workspace)
    return next(python.parents[1].glob("include/python*/Python.h")).parent


def write_cuda_headers(torch: TorchWheel, workspace: Workspace, folder: Path) -> None:
    wanted = splice.cuda_header_wheels(torch.version.public, torch.target.cuda)
    for path in Downloads(workspace.downloads).nvidia(map(Requirement, wanted), torch.target):
        _write_headers(path, folder)


def write_mkl_headers(torch: TorchWheel, workspace: Workspace, folder: Path) -> None:
    """In the version that a compile of this release links."""
    library = Requirement(build.mkl_requires(torch.version.public)[0])
    wanted = Requirement(f"mkl-include{library.specifier}")
    _write_headers(Downloads(workspace.downloads).wheel(wanted, torch.target), folder)


def _write_headers(wheel: Path, folder: Path) -> None:
    for name, member in Wheel(wheel).members.items():
        if inside := name.partition("/include/")[2]:
            (folder / inside).parent.mkdir(parents=True, exist_ok=True)
            (folder / inside).write_bytes(member.read())
