"""`doctor`: the machine, and the builders that can serve each CUDA version."""

from torchkiln import api
from torchkiln.api._doctor import Ability
from torchkiln.cli.console import size
from torchkiln.cli.report import Tables
from torchkiln.model.arch import spell
from torchkiln.model.target import variant


def show(result: api.DoctorResult) -> Tables:
    machine, workspace, disk = result.details.machine, result.details.workspace, result.details.disk
    assert disk
    compilers = [f"{each.cxx} {each.version}" for each in machine.compilers]
    toolkits = [f"{each.version} in {each.home}" for each in machine.toolkits]
    yield [
        ("machine", f"{machine.platform}, glibc {machine.glibc}"),
        ("size", f"{machine.cores} cores, {size(machine.memory)} of memory"),
        ("workspace", f"{workspace.root}, {size(disk.free)} free"),
        ("gpus", spell(machine.gpus) or "none: wheels can be built, but not tried on a GPU"),
        ("compilers", ", ".join(compilers) or "none"),
        ("toolkits", ", ".join(toolkits) or "none"),
    ]
    verdicts = [(variant(each.cuda), _verdict(each)) for each in result.abilities]
    yield [("variant", "a release that has it: how this machine can compile that"), *verdicts]


def _verdict(ability: Ability) -> str:
    able = [name for name, why in ability.obstacles.items() if not why]
    reasons = "; ".join(f"{name}: {why}" for name, why in ability.obstacles.items())
    return f"{ability.release}: " + (f"with {' or '.join(able)}" if able else f"no ({reasons})")
