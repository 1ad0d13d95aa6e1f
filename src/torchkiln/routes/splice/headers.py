"""The headers that the Python bindings need from outside PyTorch."""

from pathlib import Path

from packaging.requirements import Requirement

from torchkiln.builders import pythons
from torchkiln.catalog import splice
from torchkiln.formats.wheel import Wheel
from torchkiln.model.workspace import Workspace
from torchkiln.packages.download import Downloads
from torchkiln.packages.torch.wheel import TorchWheel


def of_python(torch: TorchWheel, workspace: Workspace) -> Path:
    python = pythons.interpreter(torch.target.python, workspace)
    return next(python.parents[1].glob("include/python*/Python.h")).parent


def write_those_of_cuda(torch: TorchWheel, workspace: Workspace, folder: Path) -> None:
    wanted = splice.cuda_header_wheels(torch.version.public, torch.target.cuda)
    for path in Downloads(workspace.downloads).nvidia(map(Requirement, wanted), torch.target):
        for name, member in Wheel(path).members.items():
            if inside := name.partition("/include/")[2]:
                (folder / inside).parent.mkdir(parents=True, exist_ok=True)
                (folder / inside).write_bytes(member.read())
