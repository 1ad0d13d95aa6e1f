"""`extend`: packages for a torch wheel that exists."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from torchkiln.api._arguments import (
    PathLike,
    ToolSettings,
    as_flags,
    path,
    several,
    using_workspace,
)
from torchkiln.api._build import BuildDetails, BuildResult
from torchkiln.api._planning import Planned
from torchkiln.api._task import task, with_partial_result
from torchkiln.config.load import config_of_flags
from torchkiln.config.packages import with_packages
from torchkiln.extend import base
from torchkiln.extend import run as extending
from torchkiln.extend.plan import plan_packages
from torchkiln.model.config import AUTO
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import reading_wheels
from torchkiln.routes.table import FROM_SOURCE
from torchkiln.smoke.emulator import emulator_for
from torchkiln.support.delivery import Delivery
from torchkiln.support.errors import Failure, refusal


@task
def extend(
    *,
    wheel: PathLike,
    package: Sequence[PathLike] = (),
    require_gpu: bool = False,
    no_smoke: bool = False,
    out: PathLike = "dist",
    **settings: Unpack[ToolSettings],
) -> BuildResult:
    """Builds torchvision, torchaudio or other extensions for a torch wheel."""
    delivery, flags = Delivery(path(out), not no_smoke, require_gpu), as_flags(settings)
    with using_workspace("extend") as workspace, reading_wheels():
        config = config_of_flags(flags, Path.cwd())
        config = with_packages(config, list(map(os.fspath, several(package))), Path.cwd())
        if not config.packages:
            fix = "Pass --package, as in --package torchvision, or a --config with [[packages]]."
            raise refusal("usage", "Nothing says which packages to build.", fix)
        if "route" in flags and config.build.route not in (AUTO, FROM_SOURCE.name):
            message = f"A package has no route {config.build.route}."
            raise refusal("usage", message, f"Give {AUTO} or {FROM_SOURCE.name}.")
        delivery.require_possible()
        torch = TorchWheel(path(wheel))
        if delivery.smoke:
            emulator_for(torch.target)
        given = base.of_wheel(config, torch, flags.keys(), workspace)
        planned = plan_packages([given], will_build=True)
        Planned((), planned.findings).require_possible()
        made: list[extending.Made] = []
        with with_partial_result(lambda: _result(torch, made)):
            made += extending.make(extending.prepare(planned.plans), torch, delivery)
            if not all(each.wheel for each in made):
                raise Failure()  # Its findings are reported already.
    return _result(torch, made)


def _result(torch: TorchWheel, made: Sequence[extending.Made]) -> BuildResult:
    return BuildResult(
        artifacts=tuple(each.wheel for each in made if each.wheel),
        compiles=(),
        patches=None,
        details=BuildDetails((), packages=tuple(made), torch=(torch.path, torch.numpy)),
        checks=tuple(check for each in made for check in each.checks),
    )
