"""Whether this machine is fit for the compile."""

import math
from collections.abc import Iterator

from torchkiln.builders.base import Recipe
from torchkiln.catalog import build as catalog
from torchkiln.catalog import jetson
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding, error, info, warning
from torchkiln.model.target import Target
from torchkiln.routes.base import Plan


def machine_checks(plan: Plan, recipe: Recipe, will_build: bool) -> Iterator[Finding]:
    facts, is_foreign = plan.facts, plan.facts.is_foreign(plan.target)
    if is_foreign:
        yield cannot_compile(facts, plan.target, will_build)
    else:
        yield from _memory(plan, int(recipe.env["MAX_JOBS"]))
    if facts.machine.l4t:
        yield from _jetson_swap(facts, is_foreign)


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


def _memory(plan: Plan, jobs: int) -> Iterator[Finding]:
    memory = plan.facts.machine.memory
    per_job = catalog.job_memory(plan.base_version, plan.target.cuda)
    if jobs * per_job > memory:
        yield warning(
            "memory-low",
            f"One compiler can take {per_job / 2**30:g} GiB. This machine has "
            f"{memory / 2**30:.1f} GiB for {jobs} at once, so the compile may be killed.",
            f"Use --jobs {memory // per_job}." if memory >= per_job else "Add swap or memory.",
        )


def _jetson_swap(facts: Facts, is_foreign: bool) -> Iterator[Finding]:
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
