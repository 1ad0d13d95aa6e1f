"""`status`: the builds in the workspace, their stages, and what takes the disk."""

from torchkiln import api
from torchkiln.cli.console import duration, size
from torchkiln.cli.report import Rows, Tables
from torchkiln.workspace import inventory


def show(result: api.StatusResult) -> Tables:
    yield [("workspace", f"{result.workspace}, {size(result.details)} free")]
    yield [("running", command) for command in result.running]
    yield [(build.id, _described(build)) for build in result.builds] or [("builds", "none")]
    yield [row for wheel in result.wheels for row in _wheel(wheel)]
    yield [(name, size(used)) for name, used in result.disk.items() if used]


def _wheel(wheel: inventory.KeptWheel) -> Rows:
    yield wheel.stage, str(wheel.path)
    parts = [size(wheel.bytes), f"made {wheel.made}"]
    if wheel.patches is not None:
        parts.append(f"patches: {', '.join(wheel.patches) or 'none'}")
    yield "", ", ".join(parts)


def _described(build: inventory.Build) -> str:
    stage = f"{build.stage} at {build.progress}" if build.progress else build.stage
    spent = f"{duration(build.seconds)} spent"
    parts = [stage, spent, size(build.bytes), f"last used {build.last_used}"]
    return f"{build.version or 'no version yet'}: {', '.join(parts)}"
