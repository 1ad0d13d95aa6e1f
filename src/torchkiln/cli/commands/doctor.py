"""`doctor`: the machine, and the builders that can serve each CUDA version."""

from dataclasses import asdict

from torchkiln.cli import given
from torchkiln.cli.console import size
from torchkiln.model.arch import spell
from torchkiln.model.target import variant
from torchkiln.workflows import doctor, settings
from torchkiln.workflows.result import Result


def run(flags: given.Flags, result: Result) -> None:
    workspace = settings.workspace()
    found = doctor.examine(workspace)
    machine = found.facts.machine
    compilers = [f"{each.cxx} {each.version}" for each in machine.compilers]
    toolkits = [f"{each.version} in {each.home}" for each in machine.toolkits]
    result.details = {"abilities": list(map(asdict, found.abilities))}
    result.tables = [
        [
            ("machine", f"{machine.platform}, glibc {machine.glibc}"),
            ("size", f"{machine.cores} cores, {size(machine.memory)} of memory"),
            ("workspace", f"{workspace.root}, {size(found.free_disk)} free"),
            ("gpus", spell(machine.gpus) or "none: wheels can be built, but not tried on a GPU"),
            ("compilers", ", ".join(compilers) or "none"),
            ("toolkits", ", ".join(toolkits) or "none"),
        ],
        [(variant(each.cuda), _verdict(each)) for each in found.abilities],
    ]


def _verdict(ability: doctor.Ability) -> str:
    able = [name for name, why in ability.obstacles.items() if not why]
    reasons = "; ".join(f"{name}: {why}" for name, why in ability.obstacles.items())
    return f"{ability.release}: " + (f"with {' or '.join(able)}" if able else f"no ({reasons})")
