"""The part of preflight that asks whether this machine is fit for the compile."""

import math
from collections.abc import Iterator, Sequence

from torchkiln.catalog import build as catalog
from torchkiln.catalog import jetson
from torchkiln.catalog.limits import runtime_gcc
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan, Recipe
from torchkiln.model.results import Finding, error, info, warning
from torchkiln.model.target import numbers
from torchkiln.plan.version import base_version

# Red Hat's newer compilers link what the system's libstdc++ lacks into the program.
_TOOLSETS = "/opt/rh/"


def machine_checks(config: Config, facts: Facts, plan: Plan, recipe: Recipe) -> Iterator[Finding]:
    yield from _memory(config, facts, plan, int(recipe.env["MAX_JOBS"]))
    yield from _runtime(config, facts, recipe)
    if recipe.container or not plan.target.has_cuda:
        return
    unused = [each.home for each in facts.machine.toolkits if each != recipe.toolkit]
    for path, cpu in facts.machine.foreign_libraries.items():
        if not any(map(path.is_relative_to, unused)):
            yield error(
                "library-wrong-cpu",
                f"{path} is for {cpu}, and the build is for {plan.target.cpu}.",
                f"Install NVIDIA's {plan.target.cpu} package of that library in its place.",
            )


def _memory(config: Config, facts: Facts, plan: Plan, jobs: int) -> Iterator[Finding]:
    memory = facts.machine.memory
    per_job = catalog.job_memory(base_version(config, facts), plan.target.cuda)
    if jobs * per_job > memory:
        yield warning(
            "memory-low",
            f"One compiler can take {per_job / 2**30:g} GiB. This machine has "
            f"{memory / 2**30:.1f} GiB for {jobs} at once, so the compile may be killed.",
            f"Use --jobs {memory // per_job}." if memory >= per_job else "Add swap or memory.",
        )


def swap_checks(facts: Facts, is_foreign: bool) -> Iterator[Finding]:
    """For a Jetson."""
    machine, least = facts.machine, jetson.least_memory()
    needs = f"A compile on a Jetson needs about {least / 2**30:g} GiB of memory and swap together"
    if is_foreign:
        yield info("swap-low", f"{needs}.", "Add a swap file on a board that has less.")
    elif (lacking := least - machine.memory - machine.swap) > 0:
        yield warning(
            "swap-low",
            f"{needs}. This one has {machine.memory / 2**30:.1f}, and {machine.swap / 2**30:.1f} "
            "of swap on disk.",
            f"As root: fallocate -l {math.ceil(lacking / 2**30)}G /kiln.swap; chmod 600 /kiln.swap;"
            " mkswap /kiln.swap; swapon /kiln.swap",
        )


def _runtime(config: Config, facts: Facts, recipe: Recipe) -> Iterator[Finding]:
    compiler, glibc = recipe.compiler, config.wheel.glibc or facts.machine.glibc
    if not compiler or not compiler.is_gcc or compiler.cxx.startswith(_TOOLSETS):
        return
    usual = runtime_gcc(glibc)
    if usual and numbers(compiler.version)[0] > usual:
        yield warning(
            "libstdcxx-too-new",
            f"A wheel compiled with gcc {compiler.version} may not import on a system with glibc "
            f"{glibc}, whose libstdc++ is usually that of gcc {usual}.",
            "Use --builder docker or conda.",
        )


def disk_checks(config: Config, facts: Facts, plans: Sequence[Plan]) -> Iterator[Finding]:
    """For the whole matrix. A tree that is there already is never held up."""
    if not facts.disk:
        return
    version, free = base_version(config, facts), facts.disk.free
    sizes = {
        plan.recipe.tree.root: catalog.usual_disk(version, plan.target.cuda)
        for plan in plans
        if plan.recipe and plan.recipe.tree.root not in facts.disk.trees
    }
    least, usual = catalog.least_disk() * len(sizes), sum(sizes.values())
    if free < usual:
        yield (error if free < least else warning)(
            "disk-too-small",
            f"{facts.workspace.root} has {free / 1e9:.1f} GB free. The compile needs "
            f"{least / 1e9:g} GB at least, and usually about {usual / 1e9:g}.",
            "Free some space, or move the workspace with TORCHKILN_HOME.",
        )
