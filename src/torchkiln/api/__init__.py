"""What the tasks do, as functions that return values and neither print nor exit. docs/api.md is
the manual.

A name is imported when it is first used: all of them together take longer than a plan does.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchkiln.api._bisect import BisectResult, bisect
    from torchkiln.api._build import BuildResult, RepackResult, build, repack
    from torchkiln.api._compile import CompileResult, compile, image
    from torchkiln.api._diagnose import DiagnoseResult, diagnose
    from torchkiln.api._doctor import DoctorResult, doctor
    from torchkiln.api._extend import extend
    from torchkiln.api._fetch import FetchResult, fetch
    from torchkiln.api._init import InitResult, init
    from torchkiln.api._inspect import DiffResult, InspectResult, diff, inspect
    from torchkiln.api._plan import PlanResult, plan
    from torchkiln.api._release import PublishResult, ValidateResult, publish, validate
    from torchkiln.api._series import EditResult, RebaseResult, SaveResult, edit, rebase, save
    from torchkiln.api._source import StageResult, clone, patch, sync_submodules, tag
    from torchkiln.api._task import Interrupted, Result
    from torchkiln.api._wheels import LibtorchResult, SmokeResult, libtorch, smoke
    from torchkiln.api._workspace import CleanResult, StatusResult, clean, status
    from torchkiln.model.results import Artifact, Check, Finding
    from torchkiln.support.errors import Failure, Refusal
    from torchkiln.support.events import Progress, Step

_HOMES = {
    "torchkiln.api._bisect": ("BisectResult", "bisect"),
    "torchkiln.api._build": ("BuildResult", "RepackResult", "build", "repack"),
    "torchkiln.api._compile": ("CompileResult", "compile", "image"),
    "torchkiln.api._diagnose": ("DiagnoseResult", "diagnose"),
    "torchkiln.api._doctor": ("DoctorResult", "doctor"),
    "torchkiln.api._extend": ("extend",),
    "torchkiln.api._fetch": ("FetchResult", "fetch"),
    "torchkiln.api._init": ("InitResult", "init"),
    "torchkiln.api._inspect": ("DiffResult", "InspectResult", "diff", "inspect"),
    "torchkiln.api._plan": ("PlanResult", "plan"),
    "torchkiln.api._release": ("PublishResult", "ValidateResult", "publish", "validate"),
    "torchkiln.api._series": ("EditResult", "RebaseResult", "SaveResult", "edit", "rebase", "save"),
    "torchkiln.api._source": ("StageResult", "clone", "patch", "sync_submodules", "tag"),
    "torchkiln.api._task": ("Interrupted", "Result"),
    "torchkiln.api._wheels": ("LibtorchResult", "SmokeResult", "libtorch", "smoke"),
    "torchkiln.api._workspace": ("CleanResult", "StatusResult", "clean", "status"),
    "torchkiln.model.results": ("Artifact", "Check", "Finding"),
    "torchkiln.support.errors": ("Failure", "Refusal"),
    "torchkiln.support.events": ("Progress", "Step"),
}
__all__ = [
    "Artifact",
    "BisectResult",
    "BuildResult",
    "Check",
    "CleanResult",
    "CompileResult",
    "DiagnoseResult",
    "DiffResult",
    "DoctorResult",
    "EditResult",
    "Failure",
    "FetchResult",
    "Finding",
    "InitResult",
    "InspectResult",
    "Interrupted",
    "LibtorchResult",
    "PlanResult",
    "Progress",
    "PublishResult",
    "RebaseResult",
    "Refusal",
    "RepackResult",
    "Result",
    "SaveResult",
    "SmokeResult",
    "StageResult",
    "StatusResult",
    "Step",
    "ValidateResult",
    "bisect",
    "build",
    "clean",
    "clone",
    "compile",
    "diagnose",
    "diff",
    "doctor",
    "edit",
    "extend",
    "fetch",
    "image",
    "init",
    "inspect",
    "libtorch",
    "patch",
    "plan",
    "publish",
    "rebase",
    "repack",
    "save",
    "smoke",
    "status",
    "sync_submodules",
    "tag",
    "validate",
]


def __dir__() -> list[str]:
    return __all__


# Hidden from type checkers, which would take any misspelt name for one of ours.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
