"""A plan for another platform. The machine that will compile it is not this one, and is unknown."""

from dataclasses import replace

from torchkiln.catalog import gpus, jetson
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts, Machine
from torchkiln.model.results import Finding, error, info
from torchkiln.model.target import Target
from torchkiln.plan import limits

# As a GPU's name.
THIS_MACHINE = "local"


def is_foreign(config: Config, facts: Facts) -> bool:
    return config.matrix.platform not in (None, facts.machine.platform)


def without_this_machine(config: Config, facts: Facts) -> Facts:
    """Its cards, compilers, toolkits, engine and disk say nothing of the other."""
    here = facts.machine
    cards = here.gpus if THIS_MACHINE in map(str.lower, config.build.gpus) else ()
    machine = Machine(
        here.platform, here.glibc, here.cores, here.memory, cards, l4t=_l4t(config, facts)
    )
    return replace(facts, machine=machine, disk=None)


def _l4t(config: Config, facts: Facts) -> str | None:
    """If only Jetson boards are named, the newest JetPack that they have and the request takes."""
    chips = {chip for name in config.build.gpus for chip in gpus.chips(name)}
    if not chips or config.matrix.platform != "linux-aarch64":
        return None
    allowed, cudas = limits.of_tree(config, facts), config.matrix.cuda
    board = min(
        (each for each in reversed(jetson.jetpacks()) if chips <= set(each.arch)),
        key=lambda each: (each.cuda not in (cudas or ()), bool(allowed.broken("cuda", each.cuda))),
        default=None,
    )
    return board.l4t if board else None


def cannot_compile(facts: Facts, target: Target, will_build: bool) -> Finding:
    message = f"A {facts.machine.platform} machine cannot compile for {target.platform}."
    fix = f"Run the build on {target.platform}. Only a graft can be made from here."
    if will_build:
        return error("platform-foreign", message, fix)
    return info(
        "platform-foreign",
        f"{message} The compiler, toolkit, memory and disk of the one that will are not checked, "
        "and the builder, the jobs and the default label may differ there.",
        fix,
    )
